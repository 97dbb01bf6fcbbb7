"""Runs seeded chains of operators on the virtual GPU and on the CPU, and compares every result.

Usage: operator_chains.py FIRST_SEED COUNT
"""

import random
import sys
import threading

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from dryfit import values

DTYPES = [torch.int64, torch.int32, torch.uint8, torch.bool, torch.float32, torch.float64]
DTYPES += [torch.float16, torch.bfloat16]


def axis(x, rng):
    return rng.randrange(x.dim())


def places(x, rng, dim, count=3):
    return torch.tensor([rng.randrange(x.size(dim)) for _ in range(count)], device=x.device)


def changed(x, change):
    x = x.clone()
    change(x)
    return x


def filled_in_parts(x):
    whole = torch.empty(2, *x.shape, dtype=x.dtype, device=x.device)
    whole[0], whole[1] = x, x.flip(0)
    return whole


def gradient(x):
    x = x.double().requires_grad_()
    return torch.autograd.grad((x[x > 0] ** 2).sum() + x.sum(), x)[0]


# Each takes a tensor with at least one dimension and one element.
STEPS = {
    "expand": lambda x, r: x[None].expand(2, *x.shape),
    "transpose": lambda x, r: x.transpose(0, -1),
    "column": lambda x, r: x[..., -1],
    "stride": lambda x, r: x[::2],
    "unfold": lambda x, r: x.unfold(0, 1, 2),
    "reshape": lambda x, r: x.reshape(-1),
    "flip": lambda x, r: x.flip(axis(x, r)),
    "roll": lambda x, r: x.roll(1, axis(x, r)),
    "cast": lambda x, r: x.double().abs().clamp(max=100).to(r.choice(DTYPES)),
    "round trip": lambda x, r: x.cpu().to(x.device),
    "list": lambda x, r: torch.tensor(x.tolist(), dtype=x.dtype, device=x.device),
    "item": lambda x, r: x.new_full((2,), x.flatten()[-1].item()),
    "arithmetic": lambda x, r: (3 - x.long() * 2) // 2 % 5,
    "power": lambda x, r: 2.0 ** x.double().clamp(-3, 3).round(),
    "isin": lambda x, r: torch.isin(2, x.long().contiguous()),
    "scale": lambda x, r: x * 0.5,
    "compare": lambda x, r: x > r.randrange(3),
    "where": lambda x, r: torch.where(x > 1, x.long(), -1),
    "sum": lambda x, r: x.sum(axis(x, r)),
    "mean": lambda x, r: x.double().mean(axis(x, r), keepdim=True),
    "cumsum": lambda x, r: x.cumsum(axis(x, r)),
    "any": lambda x, r: torch.stack([x.bool().any(), x.bool().all()]),
    "matmul": lambda x, r: x.double().reshape(-1, 1) @ x.double().reshape(1, -1)[:, :2],
    "sort": lambda x, r: x.double().sort(dim=axis(x, r), stable=True)[r.randrange(2)],
    "topk": lambda x, r: x.double().topk(1).values,
    "argmax": lambda x, r: x.double().argmax(axis(x, r)),
    "cat": lambda x, r: torch.cat([x, x[:1]]),
    "pad": lambda x, r: F.pad(x.long(), (1, 2), value=-100),
    "repeat": lambda x, r: x.repeat_interleave(places(x, r, 0, len(x)) % 3, 0),
    "repeat once": lambda x, r: x[:1].repeat_interleave(torch.tensor([2], device=x.device), 0),
    "index": lambda x, r: x[places(x, r, 0)],
    "mask": lambda x, r: x[x != 0],
    "masked_select": lambda x, r: x.masked_select(x > 0),
    "nonzero": lambda x, r: x.nonzero(),
    "unique": lambda x, r: x.unique(return_inverse=True, return_counts=True)[r.randrange(3)],
    "unique rows": lambda x, r: x.long().unique(dim=0),
    "consecutive": lambda x, r: x.unique_consecutive(),
    "bincount": lambda x, r: (x.flatten().long() % 7).bincount(),
    "one_hot": lambda x, r: F.one_hot(x.long() % 3),
    "bucketize": lambda x, r: torch.bucketize(
        x.long().contiguous(), torch.arange(4, device=x.device)
    ),
    "split": lambda x, r: x.tensor_split(2)[0] + x.flatten()[0],
    "like": lambda x, r: torch.ones_like(x, dtype=torch.long) + torch.zeros_like(x),
    "linspace": lambda x, r: torch.linspace(0, 1, x.size(-1), device=x.device) + x,
    "indices": lambda x, r: torch.tril_indices(3, x.size(0), device=x.device),
    "mode": lambda x, r: x.long().mode().values,
    "tril": lambda x, r: x[None].tril(1),
    "equal": lambda x, r: x.new_tensor([x.equal(x.flip(0)), x.double().allclose(x.double() * 2)]),
    "add in place": lambda x, r: changed(x.long(), lambda y: y[..., ::2].add_(3)),
    "clamp in place": lambda x, r: changed(x.double(), lambda y: y.mul_(y).clamp_(1, 9)),
    "assign": lambda x, r: changed(x, lambda y: y.__setitem__(y > 1, y.new_ones(()))),
    "assign rows": lambda x, r: changed(x, lambda y: y.__setitem__(y > 0, y[y > 0].flip(0))),
    "accumulate": lambda x, r: changed(
        x.long(), lambda y: y.index_put_((places(y, r, 0),), y[[0, 0, 0]], accumulate=True)
    ),
    "masked_scatter": lambda x, r: x.masked_scatter(x > 0, x.flip(0).contiguous()),
    "foreach": lambda x, r: changed(x.double(), lambda y: torch._foreach_add_([y], 1)),
    "out": lambda x, r: torch.mul(x.long(), 2, out=x.new_empty(0, dtype=torch.long)),
    "parts": lambda x, r: filled_in_parts(x),
    "vmap": lambda x, r: torch.vmap(lambda row: row.long() + row.long().sum())(x),
    "gradient": lambda x, r: gradient(x),
}
NEED_AUTOGRAD = {"gradient", "vmap"}

_pending = []


@torch.library.custom_op("chains::step", mutates_args=())
def custom_operator(x: torch.Tensor) -> torch.Tensor:
    return _pending.pop()(x).clone()


def in_custom_operator(step, x):
    _pending.append(step)
    return custom_operator(x)


def in_inference_mode(step, x):
    with torch.inference_mode():
        result = step(x)
    return result.clone()


def in_thread(step, x):
    results = []
    thread = threading.Thread(target=lambda: results.append(step(x)))
    thread.start()
    thread.join()
    return results[0]


def in_backward(step, x):
    results, hook = [], torch.ones(1, device=x.device, requires_grad=True)
    passes = iter([lambda: None, lambda: results.append(step(x))])
    checkpoint(lambda y: next(passes)() or y.sin(), hook, use_reentrant=False).backward()
    return results[0]


PLACES = [in_custom_operator, in_inference_mode, in_thread, in_backward]


def chain(seed, device):
    rng = random.Random(seed)
    shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
    start = torch.randint(5, shape, generator=torch.Generator().manual_seed(seed))
    start = x = start.to(rng.choice(DTYPES)).to(device)
    for name in rng.choices(list(STEPS), k=8):
        step = lambda x, name=name: STEPS[name](x, rng)  # noqa: E731
        place = rng.choice(PLACES) if rng.random() < 0.3 and name not in NEED_AUTOGRAD else None
        x = place(step, x) if place else step(x)
        yield name, place, x
        is_usable = 0 < x.numel() < 2000 and x.dim() < 6 and x.double().abs().max() < 1000
        x = torch.atleast_1d(x) if is_usable else start


def main(first, count):
    seeds = range(first, first + count)
    expected = {seed: [x.tolist() for *_, x in chain(seed, "cpu")] for seed in seeds}
    values.install(mode := values.Values())
    for seed in seeds:
        for truth, (name, place, x) in zip(expected[seed], chain(seed, "cuda"), strict=True):
            assert x.is_cuda and x.tolist() == truth, (seed, name, place, x.tolist(), truth)
            assert not mode.guessed_a_shape, (seed, name, place)


main(*map(int, sys.argv[1:]))
