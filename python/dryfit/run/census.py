"""Finds the tensors that models and optimizers hold. It keeps none of them alive."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from dryfit.run.journal import Journal
from dryfit.values import tensors_in


def _companions(parameter: Any) -> Iterator[Any]:
    """Where bitsandbytes and ZeRO keep the rest of a weight."""
    yield from (getattr(parameter, name, None) for name in ("SCB", "ds_tensor", "_local_shard"))
    state = getattr(parameter, "quant_state", None)
    while state is not None:
        yield state.absmax
        state = state.state2


def _logical_elements(parameter: Any) -> int:
    state = getattr(parameter, "quant_state", None)
    if state is not None:
        return int(math.prod(state.shape))
    if hasattr(parameter, "_numels"):  # FSDP1's flat parameter
        return int(sum(parameter._numels))
    return int(getattr(parameter, "ds_numel", parameter.numel()))


def _own_parameters(module: torch.nn.Module) -> Iterator[Any]:
    handle = module.__dict__.get("_handle")
    if hasattr(handle, "flat_param"):
        yield handle.flat_param  # type: ignore[union-attr]
    yield from (p for p in module._parameters.values() if p is not None)


class Census:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.names: dict[int, str] = {}  # of modules, by id
        self._modules: list[weakref.ref[torch.nn.Module]] = []
        self._counted: set[int] = set()
        self.total = 0
        self.trainable = 0
        self.paged: dict[int, int] = {}  # bytes of state in managed memory, by address

    def _parameters(self) -> Iterator[tuple[str, Any]]:
        for module in (reference() for reference in self._modules):
            if module is not None:
                yield from ((self.names[id(module)], p) for p in _own_parameters(module))

    def meet(self, root: torch.nn.Module) -> None:
        if id(root) in self.names:
            return
        for name, module in root.named_modules():
            if id(module) not in self.names:
                self._modules.append(weakref.ref(module))
            self.names[id(module)] = name or type(module).__name__
            for buffer in module._buffers.values():
                self._journal.label(buffer, "weight", name)
        self.label_weights()

    def count(self, root: torch.nn.Module) -> None:
        """Adds a model that is being trained to the totals."""
        if id(root) in self._counted:
            return
        self._counted.add(id(root))
        for parameter in (p for module in root.modules() for p in _own_parameters(module)):
            originals = getattr(parameter, "_params", None)  # FSDP1, with use_orig_params
            if id(parameter) in self._counted:
                continue
            self._counted.update(map(id, [parameter, *(originals or [])]))
            self.total += _logical_elements(parameter)
            if originals:
                sizes = zip(originals, parameter._numels)
                self.trainable += sum(size for p, size in sizes if p.requires_grad)
            elif parameter.requires_grad:
                self.trainable += _logical_elements(parameter)

    def is_trained(self, parameter: torch.Tensor) -> bool:
        return id(parameter) in self._counted

    def label_weights(self) -> None:
        for name, parameter in self._parameters():
            for tensor in (parameter, *_companions(parameter)):
                self._journal.label(tensor, "weight", name)

    def label_gradients(self) -> None:
        for name, parameter in self._parameters():
            if parameter.is_leaf:
                self._journal.label(parameter.grad, "gradient", name)

    def label_state(self, optimizer: torch.optim.Optimizer) -> None:
        owners = {id(parameter): name for name, parameter in self._parameters()}
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                owner = owners.get(id(parameter))
                self._journal.label(parameter.grad, "gradient", owner or "")
                # One that no module holds is a master copy.
                self._journal.label(
                    parameter, "state" if owner is None and owners else "weight", owner or ""
                )
                for tensor in tensors_in(optimizer.state.get(parameter)):
                    self._journal.label(tensor, "state", owner or "")
                    if getattr(tensor, "is_paged", False):
                        self.paged[tensor.data_ptr()] = tensor.nbytes
