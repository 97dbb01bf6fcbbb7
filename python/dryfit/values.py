"""Gives small integer tensors and scalars their true values on the virtual GPU.

Kernels do nothing there, but libraries branch on what they read back: Transformers drops the
attention mask when it is all ones. So an operator whose operands are all *known* (small integer or
boolean tensors, or one-element floats) is run again on the CPU, on host aliases of the same memory.
A known result of unknown operands, such as the loss, is zero.

This is a function mode because a dispatch mode changes what PyTorch allocates.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

LARGEST_KNOWN = 1 << 22  # elements
INTEGERS = (torch.bool, torch.int16, torch.int32, torch.int64)  # 8-bit tensors hold weights

# The shape of their result depends on values, which the device's own kernels would not deliver.
SHAPED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "bincount"}
# These move or describe data. The device does that truthfully by itself.
NEEDS_NO_KERNEL = {"__get__", "__set__", "empty", "empty_like", "new_empty", "cuda", "backward"}


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if value.is_cuda:
            yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from _tensors(item)
    elif isinstance(value, dict):
        yield from _tensors(tuple(value.values()))


def _is_known(tensor: torch.Tensor) -> bool:
    limit = LARGEST_KNOWN if tensor.dtype in INTEGERS else 1
    return tensor.numel() <= limit and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    span = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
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


def _without_masks(index: Any) -> Any:
    """An index with each known mask turned into positions, whose number a kernel would count."""
    if isinstance(index, tuple):
        parts = [_without_masks(part) for part in index]
        return tuple(x for part in parts for x in (part if isinstance(part, tuple) else (part,)))
    is_mask = isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.dim() > 0
    if is_mask and index.is_cuda and _is_known(index):
        return tuple(x.cuda() for x in _alias(index).nonzero(as_tuple=True))
    return index


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def _storage(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()


def _is_in_place(name: str) -> bool:
    augmented = {"__iadd__", "__isub__", "__imul__", "__iand__", "__ior__", "__setitem__"}
    return name in augmented or (name.endswith("_") and not name.endswith("__"))


class TruthfulValues(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._blind_reads = ctypes.c_int.in_dll(ctypes.CDLL(None), "dryfit_blind_reads")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in NEEDS_NO_KERNEL:
            return func(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            args = (args[0], _without_masks(args[1]), *args[2:])
        operands = list(_tensors((args, kwargs)))
        known = [_is_known(operand) for operand in operands]

        shaped_by_values = name in SHAPED_BY_VALUES or (name == "where" and len(args) == 1)
        if shaped_by_values and operands and all(known):
            found = func(*_on_host(args), **_on_host(kwargs))
            return tuple(x.cuda() for x in found) if isinstance(found, tuple) else found.cuda()

        self._blind_reads.value = bool(operands) and not any(known)
        try:
            result = func(*args, **kwargs)
        finally:
            self._blind_reads.value = False

        if _is_in_place(name):
            if operands and all(known) and name != "requires_grad_":
                with torch.no_grad():
                    func(*_on_host(args), **_on_host(kwargs))
            return result
        fresh = [
            (place, output)
            for place, output in enumerate(_as_tuple(result))
            if isinstance(output, torch.Tensor)
            and output.is_cuda
            and _is_known(output)
            and ("out" in kwargs or not self._is_view(output, operands))
        ]
        if fresh and all(known):
            with torch.no_grad():
                truth = _as_tuple(func(*_on_host(args), **_on_host(kwargs)))
                for place, output in fresh:
                    _alias(output).copy_(truth[place])
        else:
            for _, output in fresh:
                _alias(output).zero_()
        return result

    @staticmethod
    def _is_view(output: torch.Tensor, operands: list[torch.Tensor]) -> bool:
        wrapped = torch._C._functorch.is_functorch_wrapped_tensor
        return any(not wrapped(x) and _storage(x) == _storage(output) for x in operands)


def install() -> None:
    """Turns true values on for this thread and for the backward passes that it starts."""
    mode = TruthfulValues()
    torch.overrides._push_mode(mode)
    run_backward = torch.autograd.graph._engine_run_backward

    # A mode is off inside the call that it intercepts, and checkpointing reruns the model there.
    def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
        if mode in _get_current_function_mode_stack():
            return run_backward(*args, **kwargs)
        with mode:
            return run_backward(*args, **kwargs)

    torch.autograd._engine_run_backward = run_backward_in_mode  # type: ignore[attr-defined]
