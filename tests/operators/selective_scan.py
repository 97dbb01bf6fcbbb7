"""Stands for mamba-ssm's compiled extension, which allocates its own results.

The sizes and their order are those of csrc/selective_scan/selective_scan.cpp, for a gated scan.
"""

import torch

CHUNK = 2048


def check(u, *others):
    if any(x.dtype != u.dtype or x.stride(-1) != 1 for x in (u, *others)):
        raise RuntimeError("the operands need one dtype, and their positions innermost")


def fwd(u, delta, a, b, c, _d, z, _bias, _softplus):
    check(u, delta, b, c, z)
    gated, out = torch.empty_like(z), torch.empty_like(delta)
    states = a.new_empty(*u.shape[:2], -(-u.shape[2] // CHUNK), 2 * a.shape[1])
    return out, states, gated


def bwd(u, delta, a, b, c, d, z, bias, grad, _states, out, z_grad, _softplus, recomputes):
    check(u, grad, out)
    last = [torch.empty_like(z) if z_grad is None else z_grad]
    last += [torch.empty_like(out)] if recomputes else []
    first = [torch.empty_like(x) for x in (u, delta, a)]
    sums = [torch.empty_like(x, dtype=torch.float32) for x in (b, c)]
    small = [None if x is None else torch.empty_like(x) for x in (d, bias)]
    return [*first, *(x.to(u.dtype) for x in sums), *small, *last]
