"""The shapes of the batches that the models were trained on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from dryfit.run.pace import pace

Shape = tuple[int, ...]


class Shapes:
    def __init__(self) -> None:
        # By kind and model, and then by step. A step may have several, as a pair of texts does.
        self._shapes: dict[tuple[str, int], dict[int, set[Shape]]] = defaultdict(
            lambda: defaultdict(set)
        )
        self._model = 0  # none, for a pass that records no graph

    def begin(self, model: object, records_graph: bool) -> None:
        self._model = id(model) if records_graph else 0

    def add(self, kind: str, shape: Iterable[int]) -> None:
        self._shapes[kind, self._model][pace.steps].add(tuple(shape))

    def seen(self, kind: str) -> list[Shape]:
        steps = (by_step.values() for key, by_step in self._shapes.items() if key[0] == kind)
        return sorted({shape for by_step in steps for shapes in by_step for shape in shapes})

    def vary(self, rows_count: bool) -> bool:
        """From step to step. A DataLoader's last batch has fewer rows, which does not count."""
        first = 0 if rows_count else 1
        return any(
            len({frozenset(shape[first:] for shape in shapes) for shapes in by_step.values()}) > 1
            for (_, model), by_step in self._shapes.items()
            if model
        )
