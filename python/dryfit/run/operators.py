"""Tells the journal which operator made each allocation."""

from __future__ import annotations

import threading
from typing import Any, Callable

import torch
from torch._C import DispatchKey, DispatchKeySet

from dryfit.run import guesses
from dryfit.run.host import SkippingHostWork
from dryfit.run.journal import Journal
from dryfit.run.pace import pace
from dryfit.values import contents, has_memory, tensors_in
from dryfit.values.dispatch import Arguments, Operator, Options

Listener = Callable[[Operator, Arguments, Any], None]


class _Thread(threading.local):
    is_in_kernel = False  # what a kernel calls is part of its own work
    allocations = 0  # when the last operator ended


class Operators(SkippingHostWork):
    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self.listeners: list[Listener] = []  # hear of each operator that allocates, and its result
        self.written: set[int] | None = None  # while it is a set, the addresses written in place
        self._journal = journal
        self._thread = _Thread()

    def on_guess(self) -> None:
        guesses.note_caller()

    def run(self, op: Operator, keys: DispatchKeySet, args: Arguments, kwargs: Options) -> Any:
        journal, thread = self._journal, self._thread
        if thread.is_in_kernel or keys.highestPriorityTypeId() == DispatchKey.Meta:
            return super().run(op, keys, args, kwargs)
        if self.written is not None and op.places_written:
            self.written.update(x.data_ptr() for x in op.written(args, kwargs) if has_memory(x))
        before = journal.allocations.value
        # `to` and factories such as zeros are seen only as they fill the tensor that they made.
        fills = op.overwrites_self and before == thread.allocations + 1 and _is_new(args[0])
        if not fills:
            journal.account()
        if (
            before > thread.allocations + fills
        ):  # torch.empty is not seen, so its shape is taken here
            for operand in filter(_is_new, tensors_in(args)):
                journal.label(operand)
        had_routed, thread.is_in_kernel = self.routed, True
        try:
            result = super().run(op, keys, args, kwargs)
        finally:
            thread.is_in_kernel = False
        if pace.depth == 0:  # outside a model, top-k is a beam search or a metric
            self.routed = had_routed
        thread.allocations = journal.allocations.value
        if fills or thread.allocations != before:
            weights = [x.numel() for x in tensors_in(args) if contents.is_weight(x)]
            name = "to" if fills and op.name == "copy_" else op.name
            journal.account(name, max(weights, default=0))
            if not (name == "to" and weights and journal.phase != "loading"):
                for output in tensors_in(result):
                    journal.label(output)
            for listener in self.listeners:
                listener(op, args, result)
        return result


def _is_new(tensor: Any) -> bool:
    is_cuda = isinstance(tensor, torch.Tensor) and tensor.is_cuda
    return is_cuda and contents.of_block(tensor) == contents.UNWRITTEN
