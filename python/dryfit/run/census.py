"""Finds the tensors that models and optimizers hold. It keeps none of them alive."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Module

from dryfit.run import channel, job, models, replicas, signs
from dryfit.run.journal import Journal
from dryfit.run.pace import pace
from dryfit.values import tensors_in

EVALUATES = re.compile(r"eval|validat|(^|_)(test|val|valid)(_|$)", re.IGNORECASE)


def _classes_of(module: Module) -> str:
    """Its own, and the layer of PyTorch's that it is built on."""
    kinds = type(module).__mro__
    layers = (x.__name__ for x in kinds if x.__module__.startswith("torch.nn.modules."))
    return f"{kinds[0].__name__} {next(layers)}"


class Census:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.names: dict[int, str] = {}  # of modules, by id. No two have the same.
        self._modules: dict[int, weakref.ref[Module]] = {}
        self._table: dict[str, dict[str, str]] = {}  # by name; see ScriptModule in run/record.h
        self._counted: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._stepped: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._copies: set[str] = set()
        self._called: dict[str, dict[str, Any]] = {}  # models that may be gone by the first step
        self._last_call = -1, 0  # backward passes and batches, when a copy was last called
        self._training_functions: set[str] = set()  # such as train_and_evaluate
        self._is_stale = False
        self._parameter_counts = 0, 0
        self.paged: dict[int, int] = {}  # bytes of state in managed memory, by address
        journal.facts.update(modules=self._table, models=[])
        models.install()
        replicas.install(journal, self.names)

    @property
    def total(self) -> int:
        """Of the models that are trained."""
        self._take_stock()
        return self._parameter_counts[0]

    @property
    def trainable(self) -> int:
        self._take_stock()
        return self._parameter_counts[1]

    def _alive(self) -> list[Module]:
        return [x for x in (ref() for ref in [*self._modules.values()]) if x is not None]

    def parameters(self) -> Iterator[tuple[str, Any]]:
        for module in self._alive():
            yield from ((self.names[id(module)], p) for p in models.own_parameters(module))

    def _name(self, module: Module, wanted: str) -> str:
        key = id(module)
        if key not in self.names:
            self.names[key] = (
                wanted if wanted not in self._table else f"{wanted}#{len(self._table)}"
            )
            self._modules[key] = weakref.ref(
                module, lambda _: (self.names.pop(key), self._modules.pop(key))
            )
        return self.names[key]

    def _enter(self, root: Module, prefix: str = "") -> None:
        by_path: dict[str, str] = {}
        for path, module in root.named_modules(prefix=prefix):
            name = self._name(module, path or type(module).__name__)
            self._table[name] = {
                "path": path or type(module).__name__,
                "classes": _classes_of(module),
                "parent": "" if module is root else by_path.get(path.rpartition(".")[0], ""),
            }
            by_path[path] = name
            for buffer in module._buffers.values():
                self._journal.label(buffer, "weight", name)

    def meet(self, root: Module) -> None:
        if id(root) in self.names:
            return
        self._enter(root)
        self.label_weights()
        self._is_stale = bool(self._stepped)
        if not self._stepped:
            model = models.Model(root, models.parameters_of(root))
            models.name_all([model])
            self._called[self.names[id(root)]] = model.facts()

    def count(self, root: Module) -> None:
        """A model is recording a graph."""
        self._take_stock()
        if id(root) not in self._counted:
            held = (root, *root.parameters(), *models.parameters_of(root))
            self._counted.update({id(x): x for x in held})

    def is_trained(self, parameter: torch.Tensor) -> bool:
        return id(parameter) in self._counted or id(parameter) in self._stepped

    def is_evaluated(self, model: Module) -> bool:
        """Whether a model that is not trained, and is now called, stands in for one that is."""
        self.meet(model)
        self._take_stock()
        if self.names[id(model)] not in self._copies:
            return False
        # A teacher's or a reference's batch goes on to a backward pass.
        last, self._last_call = self._last_call, (pace.passes, pace.batches)
        if last[0] == pace.passes and last[1] < pace.batches:
            return True
        callers = {frame.f_code.co_name for frame in signs.callers()} - self._training_functions
        return any(map(EVALUATES.search, callers))

    def _trainable_in(self, parameter: Any) -> int:
        if originals := getattr(parameter, "_params", None):  # FSDP1, with use_orig_params
            sizes = zip(originals, parameter._numels)
            return sum(size for p, size in sizes if id(p) in self._stepped)
        return models.logical_elements(parameter) if id(parameter) in self._stepped else 0

    def _note_stepped(self, held: list[Any], owned: list[Any]) -> None:
        """Trainable is what an optimizer holds, itself or through a master copy."""
        before = len(self._stepped)
        self._stepped.update({id(p): p for p in held if p.requires_grad or p.grad is not None})
        if not any(map(self._trainable_in, owned)):
            wanted = [p for p in owned if p.requires_grad and id(p) in self._counted]
            is_sharded = job.facts.get("strategy", "") not in ("", "DDP", "DataParallel")
            if is_sharded or sum(p.numel() for p in held) >= sum(p.numel() for p in wanted):
                self._stepped.update({id(p): p for p in wanted})
        self._is_stale |= len(self._stepped) > before

    def _take_stock(self) -> None:
        if not self._is_stale:
            return
        self._is_stale = False
        found = models.find(self._trainable_in)
        for model in found:
            if not isinstance(model.owner, Module):
                for tensor in model.parameters:
                    self._journal.label(tensor, "weight", model.name)
                continue
            if model is not found[0]:
                self._enter(model.owner, model.name)
            elif id(model.owner) not in self.names and not any(
                id(x) in self.names for x in model.owner.modules()
            ):
                self._enter(model.owner)
            names = {self.names.get(id(x), "") for x in model.owner.modules()}
            self._called = {name: x for name, x in self._called.items() if name not in names}
            self._copies |= names if model.original else set()
        self.label_weights()

        trained = [model for model in found if model.trainable]
        counts = sum(x.total for x in trained), sum(x.trainable for x in trained)
        if not trained:  # only tensors of the script's own, such as a soft prompt
            loose = sum(p.numel() for p in self._stepped.values())
            counts = loose + sum(x.total for x in found), loose
        if counts[1] >= self._parameter_counts[1]:  # of several stages, the largest
            self._parameter_counts = counts
            self._journal.facts["models"] = [x.facts() for x in found] + [*self._called.values()]
        for model in trained:
            if isinstance(model.owner, Module):
                job.describe(model.owner, is_stepped=True)

    def label_weights(self) -> None:
        for name, parameter in self.parameters():
            for tensor in (parameter, *models.companions(parameter)):
                self._journal.label(tensor, "weight", name)

    def label_gradients(self) -> None:
        for name, parameter in self.parameters():
            if parameter.is_leaf:
                self._journal.label(parameter.grad, "gradient", name)

    def label_state(self, optimizer: torch.optim.Optimizer) -> None:
        self._journal.note_step()
        self._journal.facts["updates_by_hand"] = not isinstance(optimizer, torch.optim.Optimizer)
        self._training_functions.update(frame.f_code.co_name for frame in signs.callers())
        is_first = not self._stepped
        held = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._note_stepped(held, [parameter for _, parameter in self.parameters()])
        # Some scripts have an optimizer for each layer, and a search for each would take minutes.
        if is_first or pace.steps == channel.STEPS - 1:  # an average may be made on the way
            self._is_stale = True
            self._take_stock()
        owners = {id(parameter): name for name, parameter in self.parameters()}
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
