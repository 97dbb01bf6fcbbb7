"""torchtitan's Llama 3.1 8B job of December 2024: FSDP2, selective checkpointing, 2 x 8,192 tokens.

Give `compile` to compile each block, or `eager`. The loss was not compiled at that time.
"""

import itertools
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

VOCABULARY, WIDTH, INNER, HEAD, GROUP, LAYERS = 128256, 4096, 14336, 128, 4, 32
BATCH, LENGTH = 2, 8192


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(WIDTH))

    def forward(self, x):
        return self.unit(x.float()).to(x.dtype) * self.weight

    def unit(self, x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()


def rotate(x, turns):
    """As complex numbers, which Inductor leaves to ATen."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns[:, None]).flatten(-2).to(x.dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([Norm(), Norm()])
        self.qkv = nn.ModuleList(linear(WIDTH, WIDTH // share) for share in (1, GROUP, GROUP))
        self.out = linear(WIDTH, WIDTH)
        self.gate, self.down = linear(WIDTH, INNER), linear(INNER, WIDTH)
        self.up = linear(WIDTH, INNER)

    def attend(self, x, turns):
        q, k, v = [project(x).unflatten(-1, (-1, HEAD)) for project in self.qkv]
        q, k = rotate(q, turns), rotate(k, turns)
        heads = q, k.repeat_interleave(GROUP, 2), v.repeat_interleave(GROUP, 2)
        mixed = F.scaled_dot_product_attention(*[h.transpose(1, 2) for h in heads], is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def feed(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))

    def forward(self, x, turns):
        x = x + self.attend(self.norms[0](x), turns)
        return x + self.feed(self.norms[1](x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = Norm(), linear(WIDTH, VOCABULARY)
        self.register_buffer("turns", torch.empty(LENGTH, HEAD // 2, dtype=torch.complex64))

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.turns)
        return self.head(self.norm(x))


def keep_attention_and_odd_products():
    products = {False: itertools.count(1), True: itertools.count(1)}

    def policy(context, op, *_, **__):
        keep = op is torch.ops.aten._scaled_dot_product_flash_attention.default
        if op is torch.ops.aten.mm.default:
            keep = next(products[context.is_recompute]) % 2 == 1
        return CheckpointPolicy.MUST_SAVE if keep else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


torch.distributed.init_process_group("nccl")
with torch.device("meta"):
    model = Llama()
precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for place, block in enumerate(model.layers):
    block = checkpoint_wrapper(
        block, context_fn=keep_attention_and_odd_products, preserve_rng_state=False
    )
    if sys.argv[1] == "compile":
        block = torch.compile(block, fullgraph=True)
    model.layers[place] = block
    fully_shard(block, mp_policy=precision, reshard_after_forward=place < LAYERS - 1)
fully_shard(model, mp_policy=precision, reshard_after_forward=True)
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

for _ in range(3):
    tokens = torch.zeros(BATCH, LENGTH, dtype=torch.long).cuda()
    optimizer.zero_grad()
    loss = F.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.flatten())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
