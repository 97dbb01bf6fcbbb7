"""The shapes of the batches that the models were trained on."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dryfit.run.pace import pace

Shape = tuple[int, ...]


class _Pass(NamedTuple):
    model: int
    records_graph: bool


class Shapes:
    def __init__(self) -> None:
        # By kind and pass, and then by step. A step may have several, as a pair of texts does.
        self._shapes: dict[tuple[str, _Pass], dict[int, set[Shape]]] = defaultdict(
            lambda: defaultdict(set)
        )
        self._pass = _Pass(0, False)

    def begin(self, model: object, records_graph: bool) -> None:
        self._pass = _Pass(id(model), records_graph)

    def add(self, kind: str, shape: Iterable[int]) -> None:
        self._shapes[kind, self._pass][pace.steps].add(tuple(shape))

    def seen(self, kind: str) -> list[Shape]:
        by_model: dict[int, set[Shape]] = defaultdict(set)
        trained: set[Shape] = set()
        for (of_kind, forward), by_step in self._shapes.items():
            if of_kind == kind:
                by_model[forward.model].update(*by_step.values())
                trained.update(*by_step.values() if forward.records_graph else ())
        if kind == "tokens":  # without those that were only generated
            return sorted(trained or {shape for shapes in by_model.values() for shape in shapes})
        # A pipeline's images, latents and prompts are not sizes of one batch.
        return sorted(max(by_model.values(), key=lambda x: max(map(math.prod, x)), default=()))

    def vary(self, rows_count: bool) -> bool:
        """From step to step. A DataLoader's last batch has fewer rows, which does not count."""
        first = 0 if rows_count else 1
        return any(
            len({frozenset(shape[first:] for shape in shapes) for shapes in by_step.values()}) > 1
            for (_, forward), by_step in self._shapes.items()
            if forward.records_graph
        )
