"""Skips the work on large float tensors on the CPU, whose values matter as little as the GPU's.

Their memory is then never written, so it is counted but takes no RAM.
"""

from __future__ import annotations

from typing import Any

import torch

from dryfit.run.patches import Function
from dryfit.values import has_memory, is_in_place, tensors_in

SMALLEST_SKIPPED = 1 << 20  # elements

FACTORIES = {"zeros", "ones", "rand", "randn", "zeros_like", "ones_like", "rand_like", "randn_like"}
RESHAPE_IN_PLACE = {
    *("as_strided_", "detach_", "requires_grad_", "resize_", "resize_as_", "set_"),
    *("share_memory_", "squeeze_", "t_", "transpose_", "unsqueeze_", "__setitem__"),
}
CASTS = {
    "float": torch.float32,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "double": torch.float64,
}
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

NOT_SKIPPED = object()


def _is_large(tensor: torch.Tensor) -> bool:
    large = tensor.numel() >= SMALLEST_SKIPPED and tensor.is_floating_point()
    return large and tensor.is_cpu and has_memory(tensor)


def _on_meta(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return [_on_meta(item) for item in value]
    return torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else value


def _convert(name: str, source: torch.Tensor, args: Any, kwargs: dict[str, Any]) -> Any:
    if name == "to":
        options = {key: value for key, value in kwargs.items() if key != "copy"}
        device, dtype, _, _ = torch._C._nn._parse_to(*args[1:], **options)
    else:
        device, dtype = None, CASTS[name]
    if dtype in (None, source.dtype) or not dtype.is_floating_point:
        return NOT_SKIPPED
    # On the way to the GPU too, it is converted on the host first.
    converted = torch.empty_like(source, dtype=dtype)
    return converted if device is None else converted.to(device)


def _leave_empty(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    like = name.endswith("_like")
    device = kwargs.get("device") or (args[0].device if like else torch.get_default_device())
    if str(device) != "cpu" or (like and not has_memory(args[0])):
        return NOT_SKIPPED
    options = {key: value for key, value in kwargs.items() if key != "generator"}
    empty: Function = torch.empty_like if like else torch.empty
    result = empty(*args, **options)
    return result if _is_large(result) else NOT_SKIPPED


def skip(name: str, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """The operator's result with no work done, or NOT_SKIPPED."""
    if name in FACTORIES and "out" not in kwargs:
        return _leave_empty(name, args, kwargs)

    in_place = is_in_place(name) and name not in RESHAPE_IN_PLACE
    if not (in_place or name in COMPUTED or name in CASTS or name == "to"):
        return NOT_SKIPPED
    target = args[0] if args else kwargs.get("tensor")
    # Even a copy to the GPU is converted on the host.
    if not any(map(_is_large, tensors_in(args[:2] if name == "copy_" else target))):
        return NOT_SKIPPED
    operands = list(tensors_in((args, kwargs)))
    # torch.nn.init turns recording off by itself.
    if args and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands):
        return NOT_SKIPPED
    if in_place:
        return target
    if name not in COMPUTED:
        return _convert(name, args[0], args, kwargs)
    if "out" in kwargs:
        return kwargs["out"]
    shaped = func(*_on_meta(args), **{key: _on_meta(value) for key, value in kwargs.items()})
    return (torch.empty_like if shaped.numel() >= SMALLEST_SKIPPED else torch.zeros_like)(
        shaped, device="cpu"
    )
