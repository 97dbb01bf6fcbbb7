"""Runs Transformers' FlashAttention-2 path without the flash-attn package.

PyTorch carries a copy of that package's kernels, with their buffers, and it is called instead.
"""

import torch
from transformers import modeling_flash_attention_utils as utils


def _attend(q, k, v, starts, longest, dropout_p):
    forward = torch.ops.aten._flash_attention_forward
    return forward(q, k, v, starts, starts, longest, longest, dropout_p, True, False)[0]


def _dense(q, k, v, dropout_p=0.0, **_):
    return _attend(q, k, v, None, q.shape[1], dropout_p)


def _unpadded(q, k, v, cu_seqlens_q, max_seqlen_q, dropout_p=0.0, **_):
    return _attend(q, k, v, cu_seqlens_q, max_seqlen_q, dropout_p)


def _options(dropout, max_seqlen_q=None, **_):
    return {"dropout_p": dropout, "max_seqlen_q": max_seqlen_q}


def enable(model):
    functions = (_dense, _unpadded, None, utils._pad_input, utils._unpad_input)
    utils.lazy_import_flash_attention = lambda *_, **__: (functions, (_options, None))
    model.config._attn_implementation = "flash_attention_2"
