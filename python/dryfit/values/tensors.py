"""Finds tensors, and their memory."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import torch


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(tuple(value.values()))


def has_memory(tensor: torch.Tensor) -> bool:
    """False for wrappers, such as vmap's and DTensor."""
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return plain and not wrapped and torch._C._has_storage(tensor)


def storage_address(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()


def host_alias(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor on a CUDA tensor's own memory."""
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    memory = (ctypes.c_char * (span * tensor.element_size())).from_address(tensor.data_ptr())
    alias = torch.frombuffer(memory, dtype=tensor.dtype).as_strided(tensor.shape, tensor.stride())
    alias = alias.conj() if tensor.is_conj() else alias
    return alias._neg_view() if tensor.is_neg() else alias
