import torch


def flash_attn_varlen_func(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    max_seqlen_q,
    max_seqlen_k,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    alibi_slopes=None,
    deterministic=False,
):
    longest = int(max_seqlen_q), int(max_seqlen_k)
    forward = torch.ops.aten._flash_attention_forward
    return forward(q, k, v, cu_seqlens_q, cu_seqlens_k, *longest, dropout_p, causal, False)[0]


def flash_attn_func(
    q,
    k,
    v,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    alibi_slopes=None,
    deterministic=False,
):
    lengths = q.shape[1], k.shape[1]
    return flash_attn_varlen_func(q, k, v, None, None, *lengths, dropout_p, causal=causal)
