"""Follows nn.DataParallel onto the other cards."""

from __future__ import annotations

import importlib
import threading
import weakref
from types import SimpleNamespace
from typing import Any

import torch

from dryfit.run.journal import Journal
from dryfit.run.patches import Function, around


class _InTurn(threading.Thread):
    """Each replica has a card to itself, so the order changes nothing but who is blamed."""

    def start(self) -> None:
        super().start()
        self.join()


def install(journal: Journal, names: dict[int, str]) -> None:
    """`names` has those of the modules by id, and gains their replicas'."""
    applying: Any = importlib.import_module("torch.nn.parallel.parallel_apply")
    applying.threading = SimpleNamespace(**{**vars(threading), "Thread": _InTurn})

    @around(torch.nn.Module, "_replicate_for_data_parallel")
    def replicate(original: Function, module: torch.nn.Module) -> Any:
        replica = original(module)
        if id(module) in names:
            names[id(replica)] = names[id(module)]
            weakref.finalize(replica, names.pop, id(replica), None)
        return replica

    comm = importlib.import_module("torch.nn.parallel.comm")

    # What DataParallel broadcasts is weights, and what it adds up is their gradients.
    @around(comm, "broadcast_coalesced")
    def broadcast(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        by_device = original(*args, **kwargs)
        for tensor in (x for copies in by_device[1:] for x in copies):
            journal.label(tensor, "weight")
        return by_device

    @around(comm, "reduce_add_coalesced")
    def reduce(original: Function, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        for tensor in (x for gradients in inputs for x in gradients):
            journal.label(tensor, "gradient")
        return original(inputs, *args, **kwargs)
