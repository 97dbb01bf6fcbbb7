"""Keeps what autograd saves on the host. src/sim/offload.h follows the same rule."""

from __future__ import annotations

import torch

LARGEST_KEPT = 1 << 20  # bytes


def is_worth_moving(tensor: torch.Tensor) -> bool:
    """Moving a weight, or a part of a larger tensor, would free nothing."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    if isinstance(tensor._base, torch.nn.Parameter):
        return False
    size = tensor.numel() * tensor.element_size()
    return size > LARGEST_KEPT and size == tensor.untyped_storage().nbytes()


def pack(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.device]:
    if not is_worth_moving(tensor):
        # A result that held itself, through its own graph, would never be freed.
        return tensor.detach(), tensor.device
    copy = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
    return copy.copy_(tensor.detach(), non_blocking=True), tensor.device


def unpack(packed: tuple[torch.Tensor, torch.device]) -> torch.Tensor:
    tensor, device = packed
    return tensor.to(device, non_blocking=True)


def saving_on_host() -> torch.autograd.graph.saved_tensors_hooks:
    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
