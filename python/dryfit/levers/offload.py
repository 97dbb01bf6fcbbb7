"""Keeps what autograd saves on the host. src/sim/offload.h follows the same rule."""

from __future__ import annotations

import torch

LARGEST_KEPT = 1 << 20  # bytes

Packed = tuple[torch.Tensor, torch.device, int]  # with its home, and its version


def is_worth_moving(tensor: torch.Tensor) -> bool:
    """Moving a weight, or a part of a larger tensor, would free nothing."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    if isinstance(tensor._base, torch.nn.Parameter):
        return False
    size = tensor.numel() * tensor.element_size()
    return size > LARGEST_KEPT and size == tensor.untyped_storage().nbytes()


def pack(tensor: torch.Tensor) -> Packed:
    if not is_worth_moving(tensor):
        # A result that held itself, through its own graph, would never be freed.
        return tensor.detach(), tensor.device, tensor._version
    copy = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
    return copy.copy_(tensor.detach(), non_blocking=True), tensor.device, copy._version


def unpack(packed: Packed) -> torch.Tensor:
    tensor, device, version = packed
    # Autograd leaves this check to whoever packs.
    if tensor._version != version:
        raise RuntimeError(
            f"a tensor of shape {list(tensor.shape)} that the gradient needs has been modified by "
            "an inplace operation. Without offload_activations, PyTorch names the operator."
        )
    return tensor.to(device, non_blocking=True)


def saving_on_host() -> torch.autograd.graph.saved_tensors_hooks:
    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
