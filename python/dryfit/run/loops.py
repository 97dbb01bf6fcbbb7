"""Takes a hand-written training loop through what it has in store, and then ends it.

rewriting.py calls this from every loop of the user's. One that does not train is left alone.
"""

from __future__ import annotations

import inspect
import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from dryfit import samples
from dryfit.run import channel
from dryfit.run.pace import pace

MOST_ROUNDS_RUN = 30  # so few that differ are all run
MOST_NUMBERS_READ = 1_000_000
MOST_ROUNDS_WATCHED = 10_000  # of a loop that has not trained
_END = object()


class _Loop:
    def __init__(self, site: str) -> None:
        self.site = site
        self.waiting: set[str] = set()  # branches that have not been taken
        self.is_outer = False  # it goes over epochs, stages or jobs
        self.has_lingered = False
        self._updates_at_start = pace.updates
        self._thread = threading.get_ident()  # a loop that feeds training from another must go on
        self._steps_at_round = pace.steps

    @property
    def trains(self) -> bool:
        return pace.updates > self._updates_at_start and pace.thread == self._thread

    def go_round(self) -> None:
        if self.trains:
            self.is_outer |= pace.steps > self._steps_at_round + 1
            self._steps_at_round = pace.steps
            pace.updates_at_round = pace.updates
            pace.lead()

    def lingers(self) -> bool:
        """Once more: for a branch, or to train beside what evaluation has left on the device."""
        wanted = (self.is_outer or bool(self.waiting)) and not self.has_lingered
        self.has_lingered |= wanted
        return wanted


_running: dict[str, _Loop] = {}
_taken: set[str] = set()
_run_in_full: set[str] = set()
_pid = os.getpid()


def line_of(site: str) -> str:
    return site.rpartition(":")[0]


def _number_in(item: Any) -> float | None:
    """`item` is a number, or numbers as `enumerate` gives them."""
    parts = item if isinstance(item, tuple) and item else (item,)
    return parts[-1] if all(isinstance(part, (int, float)) for part in parts) else None


def _has_tensors(item: Any) -> bool:
    if isinstance(item, (list, tuple)):
        return any(map(_has_tensors, item[:8]))
    return _has_tensors([*item.values()]) if isinstance(item, dict) else hasattr(item, "shape")


def _weight(item: Any) -> float:
    number = _number_in(item)
    return samples.size_of(item) if number is None else number


class _Rest:
    """What a loop had still to go through, read without running its body."""

    def __init__(self, iterable: Any, items: Iterator[Any], heaviest_so_far: float) -> None:
        self.few: list[Any] = []  # the first, unless they would hold memory
        self.heaviest: list[Any] = []
        self.last: deque[Any] = deque(maxlen=1)
        self.count = 0
        self.varies = False
        self.is_complete = True
        self.are_batches = True  # and not the numbers, names or texts that become batches
        self.counts = True  # its numbers go up or down evenly
        if isinstance(iterable, range):
            self.few = [*itertools.islice(items, MOST_ROUNDS_RUN + 1)]
            self.count = len(self.few)
            self.last.extend(iterable[-1:] if self.few else [])
        else:
            self._read(items, heaviest_so_far, in_memory=isinstance(iterable, (list, tuple)))
            self.counts = self.counts and self.count > 2

    def _read(self, items: Iterator[Any], most: float, in_memory: bool) -> None:
        patience = None
        numbers: deque[float] = deque(maxlen=3)
        for item in items:
            self.count += 1
            number, weight = _number_in(item), _weight(item)
            numbers.append(weight)
            uneven = len(numbers) == 3 and numbers[0] + numbers[2] != 2 * numbers[1]
            self.counts = self.counts and number is not None and not uneven and not in_memory
            # The last batch may be short.
            self.varies |= weight > most or (len(numbers) > 1 and numbers[-2] < most)
            self.are_batches = self.are_batches and samples.has_tokens(item)
            if weight > most:
                self.heaviest, most = [item], weight
            if not _has_tensors(item):
                self.last.append(item)
                if self.count <= MOST_ROUNDS_RUN:
                    self.few.append(item)
            patience = patience or samples.Patience(item)
            enough = self.count >= MOST_NUMBERS_READ or patience.is_over(
                self.count, self.varies and not self.counts
            )
            if enough and not in_memory:
                self.is_complete = False
                return


def _worth_running(loop: _Loop, rest: _Rest, uses: str) -> list[Any]:
    are_few = rest.is_complete and rest.count == len(rest.few) <= MOST_ROUNDS_RUN
    if rest.counts:
        if uses == "work" and are_few and not loop.is_outer and loop.site not in _run_in_full:
            _run_in_full.add(loop.site)
            return rest.few
        return [*rest.last] if loop.lingers() or uses else []
    if are_few and rest.few:
        pace.tried_longest |= not loop.is_outer
        return rest.few
    if loop.is_outer and rest.last:
        channel.note("rounds", line_of(loop.site))
        return rest.heaviest or [*rest.last]
    pace.tried_longest |= rest.is_complete and rest.are_batches and rest.varies
    if rest.varies and not rest.is_complete:
        channel.note("length")
    return rest.heaviest * 2  # the second finds what the first has left behind


def _look_up(names: Iterable[str], frame: FrameType) -> list[Any]:
    variables = frame.f_locals
    found = [variables.get(name, frame.f_globals.get(name)) for name in set(names)]
    # Before Python 3.13 this is a copy, which would keep the function's old tensors alive.
    if type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        variables.clear()
    return found


def _heaviest_places(places: range, tables: Iterable[Any]) -> Iterator[int]:
    """The rounds of a loop over indices that read the longest entry of each list."""
    for table in tables:
        is_data_set = hasattr(type(table), "column_names")
        if not (isinstance(table, (list, tuple)) or is_data_set) or len(table) == 0:
            continue
        if _number_in(table[0]) is not None:
            heaviest = max(range(len(table)), key=lambda place: _weight(table[place]))
        elif (found := samples.survey(table)).varies:
            heaviest = found.longest(1)[0]
            pace.tried_longest |= found.is_complete and samples.has_tokens(table[0])
        else:
            continue
        yield from range(places.start, min(heaviest + 1, places.stop), places.step)[-1:]


def _steer(
    loop: _Loop, iterable: Any, items: Iterator[Any], uses: str, tables: tuple[str, ...]
) -> Iterator[Any]:
    heaviest = 0.0
    for turn in itertools.count():
        loop.go_round()
        trains, before = loop.trains, (pace.batches, pace.updates)
        if not trains and turn >= MOST_ROUNDS_WATCHED:
            yield from items
            return
        is_done = trains and pace.is_done
        # It is popped as it is yielded, so that the script alone decides how long it lives.
        held = [next(items, _END)]
        if held[0] is _END:
            return
        if is_done:
            # A DataLoader has put its longest batch first, and a generator may itself be training.
            if before == (pace.batches, pace.updates):
                break
            pace.steer()
            if not loop.lingers():
                return
        if trains:
            heaviest = max(heaviest, _weight(held[0]))
        yield held.pop()

    rest = _Rest(iterable, itertools.chain([held.pop()], items), heaviest)
    chosen = _worth_running(loop, rest, uses)
    if len(chosen) != rest.count:
        pace.steer()
        if tables and isinstance(iterable, range) and iterable.step > 0 and not loop.is_outer:
            chosen = [*_heaviest_places(iterable, _look_up(tables, sys._getframe(1))), *chosen]
    for item in chosen:
        loop.go_round()
        yield item
    if chosen and not pace.is_done and not loop.is_outer:  # a branch has changed the job
        loop.go_round()
        yield chosen[-1]


def rounds(site: str, iterable: Iterable[Any], uses: str, tables: tuple[str, ...]) -> Iterator[Any]:
    """`uses` says what the body does with the loop's variable: "work", "tests" or nothing."""
    enter(site)
    return _steer(_running[site], iterable, iter(iterable), uses, tables)


def enter(site: str) -> None:
    _running[site] = _Loop(site)


def again(site: str) -> bool:
    loop = _running[site]
    loop.go_round()
    if not (loop.trains and pace.is_done):
        return True
    pace.steer()
    return loop.lingers()


def _is_past_the_end(bound: Any, items: Any) -> bool:
    """As where the batches that are left over from accumulation begin, when there are none."""
    try:
        return isinstance(bound, int) and bound == len(items)
    except (TypeError, NotImplementedError):  # a stream
        return False


def branch(site: str, loop_site: str, kind: str, outcome: bool, bound: Any, value: Any) -> Any:
    """Gives a condition, once, the outcome that it would have later in training.

    A "periodic" one comes before the last step, so that a step follows what it does. One that leads
    to a later "phase", or to some other "change" of the job, comes after it. `bound` has what an
    index is compared with, and the items that it counts.
    """
    if site in _taken or pace.depth > 0 or os.getpid() != _pid:
        return value
    if bound and _is_past_the_end(*bound):
        return value
    loop = _running.get(loop_site)
    value = bool(value)
    trains = loop.trains if loop else pace.steps > 0
    is_due = pace.steps >= pace.target - 1 if kind == "periodic" else pace.is_done
    if value != outcome and not (trains and is_due):
        if loop and trains:
            loop.waiting.add(site)
        return value
    # Before the first step there is no optimizer state, so it has to come again.
    if trains or (kind == "change" and pace.steps == 0):
        _taken.add(site)
    if loop:
        loop.waiting.discard(site)
    if value != outcome:
        pace.steer()
    if kind == "change" and trains and pace.is_done:
        pace.need(2)
    return outcome
