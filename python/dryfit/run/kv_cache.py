"""Measures a Transformers cache, and takes it ahead by many tokens at once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

# In these, each token adds the same as the last, up to a window that the config names. That is
# not so of quantized or compressed caches, which change every so many tokens.
STEADY = {
    *("Cache", "DynamicCache", "StaticCache", "EncoderDecoderCache"),
    *("DynamicLayer", "DynamicSlidingWindowLayer", "StaticLayer", "StaticSlidingWindowLayer"),
    *("LinearAttentionLayer", "DummyLayer"),
    *("LinearAttentionAndFullAttentionLayer", "LinearAttentionAndSlidingWindowAttentionLayer"),
    "LinearAttentionAndStaticFullAttentionLayer",
    "LinearAttentionAndStaticSlidingWindowAttentionLayer",
    # Transformers 4
    *("HybridCache", "HybridChunkedCache", "SlidingWindowCache", "SlidingWindowLayer"),
    *("MambaCache", "Mamba2Cache", "FalconMambaCache", "HybridMambaAttentionDynamicCache"),
    *("FalconHybridMambaAttentionDynamicCache", "Qwen3NextDynamicCache", "Lfm2HybridConvCache"),
}

Path = tuple[Any, ...]
# A tensor's shape, or a counter's value as a tuple of one.
Sizes = dict[Path, tuple[int, ...]]


def _is_cache(value: Any) -> bool:
    return any(base.__name__.endswith(("Cache", "Layer", "Mixin")) for base in type(value).__mro__)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, dict):
        return list(value.items())
    return list(vars(value).items()) if type(value).__name__ in STEADY else []


def _walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, value
    for key, part in _parts(value):
        yield from _walk(part, (*path, key))


def _is_counter(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.dtype == torch.int64 and value.numel() == 1
    return type(value) is int


def is_steady(cache: Any) -> bool:
    parts = (part for _, part in _walk(cache) if part is cache or _is_cache(part))
    return all(
        isinstance(x, (tuple, list, type(None))) or type(x).__name__ in STEADY for x in parts
    )


def measure(cache: Any) -> tuple[Sizes, int]:
    """Its sizes, and the bytes of its tensors."""
    sizes: Sizes = {}
    tensors = {}
    for path, part in _walk(cache):
        if _is_counter(part):
            sizes[path] = (int(part),)
        elif isinstance(part, torch.Tensor):
            sizes[path] = tuple(part.shape)
            tensors[id(part)] = math.prod(part.shape) * part.element_size() * part.is_cuda
    return sizes, sum(tensors.values())


def growth(before: Sizes, after: Sizes) -> Sizes | None:
    """Of the parts that changed. None unless each is one longer, along one dimension."""
    if before.keys() != after.keys():
        return None
    changed = [path for path in after if after[path] != before[path]]
    steps = {path: tuple(b - a for a, b in zip(before[path], after[path])) for path in changed}
    by_one = all(sum(map(abs, step)) == sum(step) == 1 for step in steps.values())
    return steps if by_one else None


def advance(value: Any, steps: Sizes, tokens: int, path: Path = ()) -> Any:
    """In place, but for tuples."""
    if path in steps and _is_counter(value):
        value += tokens
    elif path in steps:
        value = value.new_empty([n + tokens * step for n, step in zip(value.shape, steps[path])])
    elif isinstance(value, tuple):
        value = tuple(advance(x, steps, tokens, (*path, key)) for key, x in enumerate(value))
    else:
        for key in [key for key, _ in _parts(value)]:
            holder = value if isinstance(value, (list, dict)) else vars(value)
            holder[key] = advance(holder[key], steps, tokens, (*path, key))
    return value
