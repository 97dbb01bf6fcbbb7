"""Skips the work on large float tensors on the CPU, whose values matter as little as the GPU's.

Their memory is then never written, so it is counted but takes no RAM.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

from dryfit.values import Values, tensors_in
from dryfit.values.contents import LARGE_FLOATS
from dryfit.values.dispatch import Arguments, Operator, Options

# What loading and optimizers do to whole weights.
COMPUTED = {
    "clone",
    "cat",
    "stack",
    "add",
    "div",
    "mul",
    "pow",
    "sqrt",
    "norm",
    "linalg_vector_norm",
}


def _is_large(tensor: torch.Tensor) -> bool:
    return tensor.numel() >= LARGE_FLOATS and tensor.is_floating_point()


def _converts_data(op: Operator, args: Arguments) -> bool:
    """Weights are neither integers nor doubles, but masks and NumPy's tables are."""
    source = args[1] if op.name == "copy_" else None
    if not isinstance(source, torch.Tensor):
        return False
    return source.dtype == torch.float64 or not source.is_floating_point()


class SkippingHostWork(Values):
    def run(self, op: Operator, keys: DispatchKeySet, args: Arguments, kwargs: Options) -> Any:
        if keys.highestPriorityTypeId() != DispatchKey.CPU or not (
            op.places_written or op.name in COMPUTED
        ):
            return super().run(op, keys, args, kwargs)
        if not any(map(_is_large, tensors_in(args[:1]))) or _converts_data(op, args):
            return op.on(keys, args, kwargs)
        if op.places_written == [0]:
            return None if op.name.startswith("_foreach") else args[0]
        if op.name not in COMPUTED:
            return op.on(keys, args, kwargs)
        if "out" in kwargs and kwargs["out"].numel() > 0:
            return kwargs["out"]
        shaped = op.on_meta(args, kwargs)
        if "out" in kwargs:
            return kwargs["out"].resize_(shaped.shape)
        return (torch.empty_like if _is_large(shaped) else torch.zeros_like)(shaped, device="cpu")
