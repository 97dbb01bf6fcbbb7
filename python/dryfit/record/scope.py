"""The function that is being traced: its registers, its decisions and its loops."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dryfit.record.paths import Decision, Trace

# A size or a loop's index stands in an expression as a token, which each scope names anew.
_TOKEN = re.compile("\x01[a-z]\\d+\x02")
_INDEX = re.compile("\x01[ij]\\d+\x02")
_numbers = itertools.count()


class Unrecordable(Exception):
    """The code does something that a program cannot say."""


class Again(BaseException):
    """All runs so far are void, because the way of recording has just changed."""


def new_token(kind: str) -> str:
    return f"\x01{kind}{next(_numbers)}\x02"


def tokens_in(text: str) -> list[str]:
    return _TOKEN.findall(text)


def is_local(text: str) -> bool:
    """Whether it depends on the size of a tensor."""
    return "\x01n" in text


def for_any_layer(text: str) -> str:
    return _INDEX.sub("i", text)


def bare(text: str) -> str:
    """Without the brackets around the whole."""
    depth = 0
    for at, letter in enumerate(text):
        depth += (letter == "(") - (letter == ")")
        if depth == 0:
            return text[1:-1] if 0 < at == len(text) - 1 else text
    return text


def literal(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(literal, value))}]"
    return json.dumps(value) if isinstance(value, str) else repr(value)


@dataclass
class Run:
    """One construction and forward pass, and what it shares with the type's other runs."""

    forced: dict[Hashable, Any]
    merge: Callable[[Scope], None]
    number: Callable[[str, str], int]  # the same text of a kind always gets the same number
    options: dict[Hashable, dict[str, Any]]  # the values that a forced key could take
    unrolled: set[str]  # the counts of loops that must be spelled out
    rounds: dict[int, list[int]]  # by a loop's count, the indices that are worth running
    read_masks: set[str] = field(default_factory=set)
    unrolled_in_forward: set[str] = field(default_factory=set)  # and not in constructors
    scopes: list[Scope] = field(default_factory=list)
    loops: dict[str, str] = field(default_factory=dict)  # from the index's token to the count
    found: dict[int, set[int]] = field(default_factory=dict)  # for `rounds`, once it is built
    attention: str = "sdpa"
    operators: int = 0
    stored: set[int] = field(default_factory=set)  # tensors that a call put into its arguments
    cache_config: Any = None  # the first whose use_cache a forward pass read
    depths: set[int] = field(default_factory=set)  # the config's numbers of layers

    def unroll(self, count: str) -> Again:
        self.unrolled.add(count)
        return Again(count)


@dataclass
class Scope:
    run: Run
    unit: str
    signature: int | None = None  # none for a constructor
    module: Any = None
    header: str = ""  # how many tensors it takes, how many of those by position, and how many sizes
    trace: Trace = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)  # by token
    registers: dict[int, list[str]] = field(default_factory=dict)  # by tensor
    arguments: dict[int, str] = field(default_factory=dict)  # their first registers
    known: dict[tuple[str, bool], Any] = field(default_factory=dict)
    decided: list[tuple[str, Any]] = field(default_factory=list)
    depends_on: set[int] = field(default_factory=set)
    scalars: int = 0
    index: str = ""  # the token of the module's place in its list
    loops: list[Any] = field(default_factory=list)  # those that are running
    begun: list[Any] = field(default_factory=list)
    added: list[Any] = field(default_factory=list)  # buffers, to modules that were finished
    modes: dict[str, bool] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)  # tensors that died since the last line

    @property
    def constructs(self) -> bool:
        return self.signature is None

    def render(self, text: str) -> str:
        return _TOKEN.sub(self._name, text) if "\x01" in text else text

    def _name(self, match: re.Match[str]) -> str:
        if match[0] in self.names:
            return self.names[match[0]]
        if match[0] in self.run.loops:
            raise self.run.unroll(self.run.loops[match[0]])
        raise Unrecordable("a size is used outside the function that measured it")

    def flush(self) -> None:
        dropped, self.dropped = self.dropped, []
        if names := [name for each in dropped for name in self.registers.pop(each, ())]:
            self.trace.append(f"del {' '.join(names)}")

    def emit(self, line: str) -> None:
        self.flush()
        self.trace.append(self.render(line))

    def new_register(self, tensor: int) -> str:
        taken = {name for names in self.registers.values() for name in names}
        name = next(f"t{n}" for n in itertools.count() if f"t{n}" not in taken)
        self.registers.setdefault(tensor, []).append(name)
        return name

    def new_scalar(self) -> str:
        token = new_token("n")
        self.names[token] = f"n{self.scalars}"
        self.scalars += 1
        return token

    def decide(self, text: str, value: Any, *, inherited: bool = False) -> Any:
        """Notes that what follows holds only while `text` has the returned value."""
        subject = bare(self.render(text))
        if (known := (subject, isinstance(value, bool))) in self.known:
            return self.known[known]
        local = is_local(text)
        key = f"{self.unit} {self.signature} {subject}" if local else for_any_layer(text)
        key = f"truth {key}" if isinstance(value, bool) else key
        if not inherited:
            value = self.run.forced.get(key, value)
        self.known[known] = value
        self.flush()
        self.trace.append(Decision(subject, literal(value), key, inherited))
        if not local:
            self.decided.append((text, value))
        if isinstance(value, str):
            self.run.options.setdefault(key, {})[literal(value)] = value
        return value


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    run, Current.run = Current.run, None
    try:
        yield
    finally:
        Current.run = run


class Current:
    """The run in progress. There is none while an operator works out its result."""

    run: Run | None = None


def current() -> Scope:
    assert Current.run is not None
    return Current.run.scopes[-1]
