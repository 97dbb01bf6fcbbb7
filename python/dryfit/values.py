"""Gives small integer tensors and scalars their true values on the virtual GPU.

Kernels do nothing there, but libraries branch on what they read back: Transformers drops the
attention mask when it is all ones. So an operator whose operands are all *known* (small integer or
boolean tensors, or one-element floats) is run again on the CPU, on host aliases of the same memory.
A result of that size from unknown operands, such as the loss, is *guessed*: see `_guess`.

This is a function mode because a dispatch mode changes what PyTorch allocates.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import time
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

LARGEST_KNOWN = 1 << 22  # elements
INTEGERS = (torch.bool, torch.int16, torch.int32, torch.int64)  # 8-bit tensors hold weights
UNSEEN, ABSENT, TRUE, MIXED = range(4)  # Values, in src/vgpu/memory.cpp

# The shape of their result depends on values, which the device's own kernels would not deliver.
SHAPED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "bincount"}
NEEDS_NO_KERNEL = {"__get__", "__set__", "empty", "empty_like", "new_empty", "backward", "grad"}
AUGMENTED = {"__iadd__", "__isub__", "__imul__", "__iand__", "__ior__", "__setitem__"}
RANKINGS = {"topk", "sort", "argsort", "argmax", "max"}
MOST_EXPERTS = 1024

Function = Callable[..., Any]


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(tuple(value.values()))


def is_in_place(name: str) -> bool:
    return name in AUGMENTED or (name.endswith("_") and not name.endswith("__"))


def has_memory(tensor: torch.Tensor) -> bool:
    """False for wrappers, such as vmap's and DTensor."""
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return plain and not wrapped and torch._C._has_storage(tensor)


def storage_address(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()


def _is_known(tensor: torch.Tensor) -> bool:
    count = tensor.numel()
    small = count <= (LARGEST_KNOWN if tensor.dtype in INTEGERS else 1)
    return small and has_memory(tensor) and (count == 0 or storage_address(tensor) > 0)


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    memory = (ctypes.c_char * (span * tensor.element_size())).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=tensor.dtype).as_strided(tensor.shape, tensor.stride())


def _on_host(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _alias(value) if value.is_cuda else value
    if isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("cuda")):
        return "cpu"
    if type(value) in (tuple, list):
        return type(value)(_on_host(item) for item in value)
    if isinstance(value, dict):
        return {k: "cpu" if k == "device" else _on_host(v) for k, v in value.items()}
    return value


def _truth(name: str, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = _on_host(args), _on_host(kwargs)
    if next(tensors_in((args, kwargs)), None) is None:
        kwargs["device"] = "cpu"  # whatever the default device is
    with torch.no_grad():
        if name in ("to", "cuda"):
            return args[0]
        if name == "histc":  # which the CPU has only for floats
            return func(args[0].double(), *args[1:], **kwargs)
        return func(*args, **kwargs)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def _is_view(output: torch.Tensor, operands: list[torch.Tensor]) -> bool:
    return any(has_memory(x) and storage_address(x) == storage_address(output) for x in operands)


def _certainty(operands: list[torch.Tensor], known: list[bool]) -> int:
    if known and all(known):
        return TRUE
    # Bytes may be a pickle on its way between ranks.
    matter = any(known) or not known or any(x.dtype == torch.uint8 for x in operands)
    return MIXED if matter else ABSENT


def _is_guessed(tensor: torch.Tensor) -> bool:
    return "_dryfit_guessed" in tensor.__dict__


class TruthfulValues(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._set_values = ctypes.PyDLL(None).dryfit_set_values
        self.routed = False  # scores with a gradient chose among a few things, such as experts
        self.guessed_a_shape = False

    def __torch_function__(
        self,
        func: Function,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return self.call(getattr(func, "__name__", ""), func, args, kwargs or {})

    def call(self, name: str, func: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in NEEDS_NO_KERNEL:
            return func(*args, **kwargs)
        # What follows is no business of other modes or of tensor subclasses.
        with torch._C.DisableTorchFunction():
            if name == "masked_select" and len(args) == 2:
                func, name = torch.Tensor.__getitem__, "__getitem__"
                args = tuple(torch.broadcast_tensors(*args))
            args, kwargs = self._spell_out_sizes(name, args, kwargs)
            operands = [tensor for tensor in tensors_in((args, kwargs)) if tensor.is_cuda]
            known = [_is_known(operand) for operand in operands]
            if operands and (name in SHAPED_BY_VALUES or (name == "where" and len(args) == 1)):
                return self._count_on_host(name, func, args, kwargs, operands[0])

        certainty = _certainty(operands, known)
        self._set_values(certainty)
        try:
            result = func(*args, **kwargs)
        finally:
            self._set_values(UNSEEN)

        with torch._C.DisableTorchFunction():
            if name == "all_gather" and operands and certainty != ABSENT and type(args[0]) is list:
                for slot in args[0]:  # a kernel would have dealt NCCL's result out
                    _alias(slot).copy_(_alias(args[1]))
            elif not is_in_place(name):
                self._fill(name, func, args, kwargs, operands, all(known), result)
            elif operands and all(known) and name != "requires_grad_":
                with contextlib.suppress(RuntimeError):  # the CPU has no such kernel
                    _truth(name, func, args, kwargs)
        return result

    def _fill(
        self,
        name: str,
        func: Function,
        args: Any,
        kwargs: dict[str, Any],
        operands: list[torch.Tensor],
        known: bool,
        result: Any,
    ) -> None:
        outputs = [getattr(output, "_local_tensor", output) for output in _as_tuple(result)]
        fresh = [
            (place, output)
            for place, output in enumerate(outputs)
            if isinstance(output, torch.Tensor)
            and output.is_cuda
            and _is_known(output)
            and ("out" in kwargs or not _is_view(output, operands))
        ]
        if not fresh:
            return
        try:
            truth = _as_tuple(_truth(name, func, args, kwargs)) if known else ()
        except RuntimeError:  # the CPU has no such kernel
            known = False
        guessed = not known or any(map(_is_guessed, operands))
        for place, output in fresh:
            if known:
                _alias(output).copy_(truth[place])
            else:
                self._guess(name, args, kwargs, _alias(output))
            if guessed and name not in RANKINGS:
                output.__dict__["_dryfit_guessed"] = True

    def _guess(self, name: str, args: Any, kwargs: dict[str, Any], output: torch.Tensor) -> None:
        """Zero; but everything is finite, and a ranking takes its candidates in turn."""
        if name not in RANKINGS or output.dtype != torch.int64 or not args or args[0].dim() == 0:
            output.fill_(name in ("isfinite", "all"))
            return
        scores, place = args[0], 2 if name == "topk" else 1
        dim = kwargs.get("dim", args[place] if len(args) > place else -1)
        dim = dim if isinstance(dim, int) else -1
        ranks = output.movedim(dim, -1) if output.dim() == scores.dim() else output
        few = scores.size(dim) <= MOST_EXPERTS
        if few or name in ("sort", "argsort", "topk"):
            turns = torch.arange(ranks.numel(), device="cpu") % scores.size(dim)
            ranks.copy_(turns.view(ranks.shape))
            self.routed |= few and name == "topk"
        else:
            ranks.zero_()  # the same token for ever, so that generation runs to its limit

    def _spell_out_sizes(
        self, name: str, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Gives an operator the sizes that it would ask a kernel for."""
        if (
            name == "__setitem__"
            and isinstance(args[1], torch.Tensor)
            and isinstance(args[2], (int, float))
        ):
            return args, kwargs  # a fill, which counts nothing
        if name in ("__getitem__", "__setitem__", "index_put", "index_put_"):
            return (args[0], self._without_masks(args[1]), *args[2:]), kwargs
        if name == "one_hot" and len(args) == 1 and not kwargs and args[0].is_cuda:
            return args, {"num_classes": int(_alias(args[0]).max()) + 1}
        if name == "repeat_interleave" and args and "output_size" not in kwargs:
            repeats = kwargs.get("repeats", args[min(len(args), 2) - 1])
            if isinstance(repeats, torch.Tensor) and repeats.is_cuda and repeats.numel() > 1:
                return args, {**kwargs, "output_size": int(_alias(repeats).sum())}
        return args, kwargs

    def _without_masks(self, index: Any) -> Any:
        if isinstance(index, tuple):
            parts = [self._without_masks(part) for part in index]
            return tuple(x for part in parts for x in (part if type(part) is tuple else (part,)))
        is_mask = isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.dim() > 0
        if is_mask and index.is_cuda:
            return self._count_on_host("where", torch.where, (index,), {}, index)
        return index

    def _count_on_host(
        self, name: str, func: Function, args: Any, kwargs: dict[str, Any], values: torch.Tensor
    ) -> Any:
        self.guessed_a_shape |= not _is_known(values) or _is_guessed(values)
        if not _is_known(values):
            args = (
                torch.zeros((), dtype=values.dtype, device="cpu").expand(values.shape),
                *args[1:],
            )
        found = _truth(name, func, args, kwargs)
        self._set_values(TRUE)
        moved = tuple(x.cuda() for x in _as_tuple(found))
        self._set_values(UNSEEN)
        return moved if isinstance(found, tuple) else moved[0]


def install(mode: TruthfulValues | None = None) -> None:
    """Turns true values on for this thread and for the backward passes that it starts."""
    active = mode or TruthfulValues()
    torch.overrides._push_mode(active)
    # Autograd's thread drops the mode just after a backward pass, and aborts if Python is gone.
    atexit.register(time.sleep, 0.05)
    run_backward = torch.autograd.graph._engine_run_backward
    count_backward = ctypes.PyDLL(None).dryfit_count_backward

    # A mode is off inside the call that it intercepts, and checkpointing reruns the model there.
    def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
        if active in _get_current_function_mode_stack():
            return run_backward(*args, **kwargs)
        count_backward(1)
        try:
            with active:
                return run_backward(*args, **kwargs)
        finally:
            count_backward(-1)

    torch.autograd._engine_run_backward = run_backward_in_mode  # type: ignore[attr-defined]
