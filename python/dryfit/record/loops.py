"""Loops whose count is a Symbol stay loops.

Each round is a trace of its own. The tensors that the function's variables hold between rounds go
into registers of those variables' names, and which of them are set is the loop's state.
A loop over a tensor's size may also add one tensor in each round to a list that was empty.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from dryfit.record import tensors
from dryfit.record.paths import END, Decision, Rounds
from dryfit.record.scope import Current, Scope, bare, current, for_any_layer, is_local, new_token
from dryfit.record.symbols import UNKNOWN, Items, Symbol, called, is_symbol, plain

VARIABLES = "jk"
FEWEST_ROUNDS = 3  # the first, one that follows it, and one that follows such a one


class Loop:
    def __init__(self, count: Symbol) -> None:
        self.scope = current()
        self.count = count
        self.token = new_token("i" if self.scope.constructs else "j")
        self.variable = VARIABLES[len(self.scope.loops)]
        header = f"each {self.variable} in {bare(self.scope.render(count.text))}"
        self.rounds = Rounds(header, count=name_of(count))
        self.at = 0
        self.decided: list[tuple[str, Any]] = []  # in the current round
        self.is_used = False  # by a constructor, to make or to visit modules
        self.scope.run.loops[self.token] = self.rounds.count

    def index(self) -> Symbol:
        if self.count.value is UNKNOWN:
            return type(self.count)(self.token, UNKNOWN)
        return Symbol(self.token, self.at)

    def indices(self) -> list[int]:
        count = self.count.value
        if count is UNKNOWN:
            return [0]
        if self.rounds.count in self.scope.run.unrolled_in_forward:
            return list(range(count))
        every = range(count if self.scope.constructs else min(count, FEWEST_ROUNDS))
        return self.scope.run.rounds.get(count, list(every))

    def run(self, frame: FrameType, indices: list[int] | None = None) -> Iterator[Symbol]:
        scope = self.scope
        state = _carry(scope, frame, self)
        lists = _empty_lists(frame) if is_local(self.count.text) and not scope.constructs else {}
        scope.trace.append(self.rounds)
        scope.begun.append(self)
        self.is_used = indices is not None
        scope.loops.append(self)
        outer = (
            scope.trace,
            scope.names,
            scope.known,
            scope.decided,
            scope.depends_on,
            scope.scalars,
        )
        before, held = set(scope.registers), []
        for at in self.indices() if indices is None else indices:
            self.at = at
            if scope.constructs:  # where no tensor is ever dropped
                scope.registers = {number: scope.registers[number] for number in before}
            scope.trace = [*state]
            scope.names = outer[1] | {self.token: self.variable}
            scope.known, scope.depends_on, scope.scalars = dict(outer[2]), set(outer[4]), outer[5]
            self.decided = scope.decided = []
            self.rounds.traces.append(scope.trace)
            yield self.index()
            self.gather(lists)
            state = _carry(scope, frame, self, before)
            scope.trace.append(END)
            held.append(len(scope.registers))
            if not scope.constructs and len(held) == FEWEST_ROUNDS and held == sorted(set(held)):
                raise scope.run.unroll(self.rounds.count)  # it gathers a tensor in each round
        if self.count.value is UNKNOWN:  # the list that it made may hold a key that a round read
            outer[1].update({token: x for token, x in scope.names.items() if x.startswith(".")})
        scope.trace, scope.names, scope.known, scope.decided, scope.depends_on, scope.scalars = (
            outer
        )
        scope.loops.pop()
        scope.trace += state
        for name, items in lists.items():
            if tensors.is_gathered(items):
                scope.registers[items[0].number] = [name]

    def gather(self, lists: dict[str, list[Any]]) -> None:
        """Moves what a round added to the program's list. Python's keeps one stand-in for all."""
        for name, items in lists.items():
            if not any(map(tensors.is_traced, items)):
                continue
            if len(items) != min(len(self.rounds.traces), 2):
                raise self.scope.run.unroll(self.rounds.count)
            self.scope.emit(f"{name} = {tensors.call_text('gathered', items[-1:], {})}")
            items[:] = [tensors.Traced.of(items[-1].sizes, items[-1].kind)]
            items[0].rounds = self.count


def _empty_lists(frame: FrameType) -> dict[str, list[Any]]:
    variables = frame.f_locals
    found = {f"${name}": x for name, x in variables.items() if type(x) is list and not x}
    if type(variables) is dict:
        variables.clear()
    return found


def _carry(
    scope: Scope, frame: FrameType, loop: Loop, before: set[int] | None = None
) -> list[Decision]:
    """Moves the tensors of the frame's variables to their registers, and gives the new state."""
    if scope.constructs:
        return []
    scope.flush()
    variables = frame.f_locals
    # An argument outlives its variable, since the caller holds it.
    held = {number: [name] for number, name in scope.arguments.items()}
    for path, tensor in tensors.leaves({k: v for k, v in variables.items() if k.isidentifier()}):
        if tensors.is_traced(tensor) and tensor.number in scope.registers:
            held.setdefault(tensor.number, []).append(f"${path}")
    if type(variables) is dict:
        variables.clear()  # before Python 3.13 it is a copy, which would keep them alive
    if before is not None and scope.registers.keys() - held.keys() - before:
        raise scope.run.unroll(loop.rounds.count)

    moves = {
        name: scope.registers[number][0]
        for number, names in held.items()
        for name in names
        if name not in scope.registers[number]
    }
    kept = {name for names in held.values() for name in names}
    emptied = sorted({name for number in held for name in scope.registers[number]} - kept)
    pattern = sorted(sorted(names) for names in held.values())
    state = scope.run.number("state", f"{scope.unit} {pattern}")
    scope.trace.append(
        f"carry({', '.join([str(state), *(f'{to}={source}' for to, source in moves.items())])})"
    )
    if emptied:
        scope.trace.append(f"del {' '.join(emptied)}")
    scope.registers.update({number: sorted(names) for number, names in held.items()})
    return [Decision("state", str(state))]


def name_of(count: Symbol) -> str:
    return for_any_layer(bare(current().render(count.text)))


def stays_a_loop(count: Any) -> bool:
    if not is_symbol(count) or Current.run is None:
        return False
    scope = current()
    is_nested = scope.constructs and (scope.index or scope.loops)
    is_too_deep = is_nested or len(scope.loops) == len(VARIABLES)
    return not is_too_deep and name_of(count) not in scope.run.unrolled


class Sequence:
    """What a loop goes over. Its first index is 0."""

    def __init__(
        self, count: Symbol, item: Callable[[Any], Any], indices: list[int] | None = None
    ) -> None:
        self.count, self.item, self.indices = count, item, indices

    def symbolic_length(self) -> Symbol:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if not hasattr(self, "_rounds"):
            self._rounds = Loop(self.count).run(sys._getframe(1), self.indices)
        return self.item(next(self._rounds))


class Range(Sequence):
    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step
        from_zero, by_one = (type(a) is int and a == b for a, b in ((start, 0), (step, 1)))
        span = stop if from_zero else called("max", max, stop - start, 0)
        count = span if by_one else (span + step - 1) // step
        super().__init__(count, lambda at: at if from_zero and by_one else start + at * step)

    def __contains__(self, item: Any) -> bool:
        return bool(self.start <= item < self.stop and (item - self.start) % self.step == 0)


def symbolic_range(*args: Any) -> Any:
    if any(map(is_symbol, args)):
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        if plain(step) is UNKNOWN or plain(step) > 0:
            whole = Range(start, stop, step)
            if stays_a_loop(whole.count):
                return whole
            if is_symbol(start):  # only the count becomes a guard
                return [whole.item(at) for at in range(whole.count)]
    return range(*args)


def over_list(values: Items) -> Iterator[Any]:
    """A list with an entry for each layer is looped over, and a shorter one is spelled out."""
    if isinstance(values.value, dict):
        return iter(list(called("distinct", sorted, values).pinned()))
    count = called("len", len, values)
    is_per_layer = count.value is UNKNOWN or count.value in current().run.depths
    if is_per_layer and stays_a_loop(count):
        return Sequence(count, values.__getitem__)
    return (values[at] for at in range(count))


def symbolic_enumerate(values: Any, start: Any = 0) -> Iterator[Any]:
    items = iter(values)
    if not isinstance(items, Sequence):
        return enumerate(items, start)
    is_plain = type(start) is int and start == 0
    return Sequence(
        items.count, lambda at: (at if is_plain else at + start, items.item(at)), items.indices
    )
