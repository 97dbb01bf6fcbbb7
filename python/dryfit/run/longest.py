"""Makes the longest batches that a DataLoader could give."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import Any, Callable

import torch
from torch.utils.data import BatchSampler, IterableDataset

from dryfit import samples
from dryfit.run import batches, channel, job

RARELY = 1e-4
MOST_BATCHES_LISTED = 1_000_000
EPOCHS_LISTED = 10  # of a sampler with no length, which may never end

Maker = Callable[[], Any]


@dataclass
class Longest:
    makers: list[Maker] = field(default_factory=list)  # none where all batches are alike
    is_complete: bool = False  # no batch is longer
    ran_dry: bool = False  # a stream was read to its end, so `makers` must stand in for it
    varies: bool = False
    is_usual: bool = False  # nearly every batch is as long


def _collated(iterator: Any, places: list[int]) -> Maker:
    """As PyTorch's _MapDatasetFetcher."""
    data, collate, is_batched = iterator._dataset, iterator._collate_fn, iterator._auto_collation

    def make() -> Any:
        if not is_batched:
            return collate(data[places[0]])
        fetch = getattr(data, "__getitems__", None)
        return collate(fetch(places) if fetch else [data[place] for place in places])

    return make


def _batches_of(sampler: Any, samples_in_all: int) -> Iterator[list[int]]:
    left = math.inf if isinstance(sampler, Sized) else EPOCHS_LISTED * samples_in_all
    for batch in map(list, itertools.islice(sampler, MOST_BATCHES_LISTED)):
        yield batch
        left -= len(batch)
        if left <= 0:
            return


def _grouped(sampler: Any, samples_in_all: int, found: samples.Survey) -> list[list[int]]:
    """Of a sampler that forms its own batches: the largest once padded, and the longest."""
    sizes = dict(zip(found.places, found.totals()))
    listed = [*_batches_of(sampler, samples_in_all)]
    longest = [max(sizes.get(place, 0) for place in batch) for batch in listed]
    rows = range(len(listed))
    largest = max(rows, key=lambda row: longest[row] * len(listed[row]))
    return [
        listed[row]
        for row in {largest, max(rows, key=lambda row: (longest[row], len(listed[row])))}
    ]


def _in_data_set(iterator: Any) -> Longest:
    sampler = iterator._index_sampler
    while hasattr(sampler, "batch_sampler"):  # Accelerate deals the batches out among the ranks
        sampler = sampler.batch_sampler
    among = getattr(getattr(sampler, "sampler", sampler), "indices", None)
    found = samples.survey(iterator._dataset, None if among is None else [*map(int, among)])
    if not found.varies:
        return Longest(is_complete=found.is_complete)
    if iterator._auto_collation and type(sampler).__iter__ is not BatchSampler.__iter__:
        return Longest(
            [_collated(iterator, x) for x in _grouped(sampler, len(iterator._dataset), found)],
            found.is_complete,
            varies=True,
        )

    count = sampler.batch_size if iterator._auto_collation else 1
    places = samples.longest_collated(found, count, lambda place: _collated(iterator, [place])())
    is_usual = found.chance_of_shorter(count) < RARELY
    return Longest([_collated(iterator, places)], found.is_complete, varies=True, is_usual=is_usual)


def _in_stream(first: Any, read: Callable[[], Any]) -> Longest:
    patience = samples.Patience(first)
    largest, most = first, samples.size_of(first)
    varied = ran_dry = False
    previous = most
    for seen in itertools.count(1):
        if patience.is_over(seen, varied):
            break
        try:
            batch = read()
        except StopIteration:
            ran_dry = True
            break
        size = samples.size_of(batch)
        varied = varied or size > most or previous < most  # the last batch may be short
        previous = size
        if size > most:
            largest, most = batch, size
    return Longest(
        [lambda: copy.deepcopy(largest)] if varied or ran_dry else [], ran_dry, ran_dry, varied
    )


def _at_cap(longest: Longest, usual: Any) -> Longest:
    """For data that was not read to its end."""
    cap = channel.MAX_LENGTH or job.length_cap()
    batch = longest.makers[0]() if longest.makers else copy.deepcopy(usual)
    length = max(batches.lengths_in(batch), default=0)
    if 0 < length < cap or (0 < length == cap and longest.varies):
        batches.lengthen(batch, cap)
        return Longest([lambda: copy.deepcopy(batch)], is_complete=True, varies=True)
    if longest.varies:
        channel.note("length")
    return longest


def find(iterator: Any, usual: Any, read: Callable[[], Any]) -> Longest:
    """`usual` is the batch that `iterator` has just given, and `read` gets the next."""
    with torch._C.DisableTorchFunction():
        if isinstance(iterator._dataset, IterableDataset):
            longest = _in_stream(usual, read)
        else:
            try:
                longest = _in_data_set(iterator)
                sizes = [samples.size_of(make()) for make in longest.makers]
            except Exception:  # it may work only in a worker, or have keys that are no numbers
                return Longest()
            if sizes and max(sizes) < samples.size_of(usual):
                return Longest()  # what was measured, such as a file's name, is not what counts
        return longest if longest.is_complete else _at_cap(longest, usual)
