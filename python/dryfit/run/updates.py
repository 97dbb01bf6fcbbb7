"""Finds the steps of a script that has no torch.optim.Optimizer, such as one that uses fastai.

It has stepped if, after a backward pass, it writes or replaces a weight that has a gradient. That
is seen when it next runs a model, saves or ends. Beside a real optimizer this is off, since engines
that shard weights also move them between the passes of one step.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, Callable

import torch

from dryfit.run.operators import Operators
from dryfit.run.patches import Function, around


class _StandIn:
    """As much of an optimizer as the watcher reads."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self.parameters = weakref.WeakValueDictionary({id(p): p for p in parameters})
        self.state: dict[Any, Any] = {}

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [{"params": [*self.parameters.values()]}]


class OwnUpdates:
    def __init__(self, operators: Operators, after_step: Callable[[Any], None]) -> None:
        self._operators = operators
        self._after_step = after_step
        self._has_optimizer = False
        self._stand_in = _StandIn([])
        self._addresses: dict[int, int] = {}  # of the weights that await an update, by id

        @around(torch.optim.Optimizer, "__init__")
        def make_optimizer(original: Function, /, *args: Any, **kwargs: Any) -> None:
            self._has_optimizer = True
            original(*args, **kwargs)

    def after_backward(self, parameters: Iterable[torch.Tensor]) -> None:
        if self._has_optimizer:
            return
        trained = [p for p in parameters if type(p) is torch.nn.Parameter and p.grad is not None]
        if any(id(p) not in self._stand_in.parameters for p in trained):
            self._stand_in = _StandIn(trained)  # a later stage, whose state is still to be made
        self._addresses = {id(p): p.data_ptr() for p in trained}
        self._operators.written = set()

    def count(self) -> None:
        written, self._operators.written = self._operators.written, None
        if written is None or self._has_optimizer:
            return
        if any(
            address in written or address != weight.data_ptr()
            for key, address in self._addresses.items()
            if (weight := self._stand_in.parameters.get(key)) is not None
        ):
            self._after_step(self._stand_in)
