"""Finds the longest samples of a data set, for `dryfit run` and for FitCheck."""

from __future__ import annotations

import heapq
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# A data set that reads or tokenises each sample is looked through for so long.
SECONDS_WHILE_EQUAL = 2
SECONDS_IN_ALL = 15
# Images of one size have been resized, and reading more of them shows nothing.
MOST_EQUAL_IMAGES = 64
# Bytes of text only hint at tokens, so this many more of the longest are tokenised to rank them.
TEXTS_TOKENISED = 64
DEEPEST = 6
TEXT = " (text)"


def _parts(value: Any, name: str, depth: int) -> Iterator[tuple[str, int, int]]:
    """Each sequence in `value`: the key that it is under, its elements, and its dimensions."""
    if isinstance(value, (int, float)) or depth > DEEPEST:
        return
    if isinstance(value, str):
        yield name + TEXT, len(value.encode(errors="replace")), 1
    elif isinstance(value, (list, tuple)):
        if value and isinstance(value[0], (int, float)) and isinstance(value[-1], (int, float)):
            yield name, len(value), 1
            return
        for place, item in enumerate(value):
            yield from _parts(
                item, name if isinstance(value, list) else f"{name}{place}", depth + 1
            )
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _parts(item, str(key), depth + 1)
    elif isinstance(getattr(value, "shape", None), tuple):
        if value.shape:
            yield name, math.prod(value.shape), len(value.shape)
    elif hasattr(type(value), "getbands"):  # one of Pillow's images
        yield name, value.width * value.height, 2
    elif hasattr(type(value), "__dataclass_fields__"):
        yield from _parts(getattr(value, "__dict__", None), name, depth + 1)


def _without_text(sizes: dict[str, Any]) -> dict[str, Any]:
    """Text that has been tokenised already is only along for the ride."""
    if not any(name.endswith("input_ids") for name in sizes):
        return sizes
    return {name: size for name, size in sizes.items() if not name.endswith(TEXT)}


def sizes_of(sample: Any) -> dict[str, int]:
    sizes: dict[str, int] = defaultdict(int)
    for name, elements, _ in _parts(sample, "", 0):
        sizes[name] += elements
    return _without_text(sizes)


def size_of(batch: Any) -> int:
    """The elements of its tensors and lists, or failing that the bytes of its text."""
    sizes = sizes_of(batch)
    return sum(size for name, size in sizes.items() if not name.endswith(TEXT)) or sum(
        sizes.values()
    )


def has_tokens(batch: Any) -> bool:
    return any(not name.endswith(TEXT) for name in sizes_of(batch))


class Patience:
    """How long to go on looking for a longer sample."""

    def __init__(self, first: Any) -> None:
        self._start = time.monotonic()
        self._images = any(dimensions > 2 for _, _, dimensions in _parts(first, "", 0))

    def is_over(self, seen: int, varied: bool) -> bool:
        if not varied and self._images and seen >= MOST_EQUAL_IMAGES:
            return True
        return time.monotonic() - self._start > (SECONDS_IN_ALL if varied else SECONDS_WHILE_EQUAL)


@dataclass
class Survey:
    places: Sequence[int] = ()  # of the samples that were looked at
    columns: dict[str, list[int]] = field(default_factory=dict)  # their sizes, by key
    is_complete: bool = False

    @property
    def varies(self) -> bool:
        return any(min(column) != max(column) for column in self.columns.values())

    def chance_of_shorter(self, count: int) -> float:
        """That a random batch lacks a sample of the greatest size."""
        totals = self.totals()
        return (1 - totals.count(max(totals)) / len(totals)) ** count

    def totals(self) -> list[int]:
        return [*map(sum, zip(*self.columns.values()))]

    def longest(self, count: int) -> list[int]:
        """The places of samples that make the largest batch, however it is padded."""
        rows, totals = range(len(self.places)), self.totals() or [0] * len(self.places)
        leaders = {column.index(max(column)) for column in self.columns.values()}
        chosen = sorted(leaders, key=totals.__getitem__, reverse=True)
        chosen += heapq.nlargest(count, rows, key=totals.__getitem__)
        return [self.places[row] for row in dict.fromkeys(chosen)][:count]


def _survey_arrow(data: Any) -> Survey | None:
    """Arrow keeps the lengths of a flat column apart from its values."""
    import pyarrow  # type: ignore[import-untyped]
    from pyarrow import compute, types

    columns = {}
    for name in data.column_names:
        column = data.data.column(name)
        if types.is_string(column.type) or types.is_large_string(column.type):
            columns[name + TEXT] = compute.binary_length(column)
        elif isinstance(column.type, (pyarrow.ListType, pyarrow.LargeListType)):
            columns[name] = (
                compute.list_value_length(column)
                if types.is_primitive(column.type.value_type)
                else None
            )
        elif not types.is_primitive(column.type):
            columns[name] = None
    flat = {name: column for name, column in columns.items() if column is not None}
    if len(flat) < len(columns):
        return None
    if data._indices is not None:  # after a shuffle, a split or a filter
        flat = {name: column.take(data._indices.column(0)) for name, column in flat.items()}
    lengths = {
        name: column.fill_null(0).to_pylist() for name, column in _without_text(flat).items()
    }
    return Survey(range(len(data)), lengths, is_complete=True)


def _spread(count: int) -> Iterator[int]:
    """Every number below `count`, in an order that soon reaches every part."""
    stride = int(count * 0.618) or 1
    while math.gcd(stride, count) != 1:
        stride += 1
    return ((count - 1 + turn * stride) % count for turn in range(count))


def survey(data: Any, among: Sequence[int] | None = None) -> Survey:
    """Looks through a data set that has a length, or through its samples at `among`."""
    places = range(len(data)) if among is None else among
    if len(places) == 0:
        return Survey(is_complete=True)
    is_arrow = type(data) is getattr(sys.modules.get("datasets"), "Dataset", None)
    if is_arrow and among is None and data.format["type"] != "custom":
        found = _survey_arrow(data)
        if found:
            return found

    first = data[places[0]]
    patience, usual = Patience(first), sizes_of(first)
    in_memory = isinstance(data, (list, tuple))
    seen: list[int] = []
    columns: dict[str, list[int]] = {}
    varied = False
    for row in _spread(len(places)):
        sample = data[places[row]]
        sizes = usual if sample is first else sizes_of(sample)
        varied = varied or sizes != usual
        for name in sizes.keys() - columns.keys():
            columns[name] = [0] * len(seen)
        for name, column in columns.items():
            column.append(sizes.get(name, 0))
        seen.append(places[row])
        if not in_memory and patience.is_over(len(seen), varied):
            break
    return Survey(seen, columns, is_complete=len(seen) == len(places))


def longest_collated(found: Survey, count: int, collate: Callable[[int], Any]) -> list[int]:
    """The places of the longest samples. `collate` makes a batch of the one at a place."""
    if not any(name.endswith(TEXT) for name in found.columns):
        return found.longest(count)
    sizes = {place: size_of(collate(place)) for place in found.longest(count + TEXTS_TOKENISED)}
    return sorted(sizes, key=sizes.__getitem__, reverse=True)[:count]
