"""What a CUDA tensor's memory holds. src/vgpu/contents.h keeps the record, and explains it."""

from __future__ import annotations

import ctypes

import torch

TRUE, ASSUMED, GUESSED, ABSENT, UNWRITTEN = range(5)

# Elements, from which on a tensor is not computed. Masks and ids are larger than other data.
LARGE_FLOATS = 1 << 20
LARGE_INDICES = (1 << 22) + 1
INDEX_TYPES = (torch.bool, torch.int16, torch.int32, torch.int64)  # 8-bit tensors hold weights

_library = ctypes.PyDLL(None)
_get, _set = _library.dryfit_contents, _library.dryfit_set_contents
_get.argtypes, _set.argtypes = [ctypes.c_void_p], [ctypes.c_void_p, ctypes.c_int]


def large_for(dtype: torch.dtype) -> int:
    return LARGE_INDICES if dtype in INDEX_TYPES else LARGE_FLOATS


def is_small(tensor: torch.Tensor) -> bool:
    return tensor.numel() < large_for(tensor.dtype)


def is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or isinstance(tensor._base, torch.nn.Parameter)


def of_block(tensor: torch.Tensor) -> int:
    return int(_get(tensor.data_ptr()))


def of(tensor: torch.Tensor) -> int:
    """As an operand, which may be on the CPU."""
    if tensor.is_cuda:
        found = _get(tensor.data_ptr())
        if found >= ABSENT:
            return ABSENT if tensor.numel() > 0 else TRUE
    else:
        found = TRUE if is_small(tensor) else ABSENT
    return ABSENT if is_weight(tensor) else found


def write(tensor: torch.Tensor, written: int, before: int = UNWRITTEN) -> bool:
    """Notes a write to a block that was `before`. Returns whether the values should be stored."""
    is_part = before != UNWRITTEN and tensor._base is not None
    if is_part and min(before, written) < ABSENT:
        return (
            bool(_set(tensor.data_ptr(), min(max(before, written), GUESSED))) and written < ABSENT
        )
    return bool(_set(tensor.data_ptr(), written))
