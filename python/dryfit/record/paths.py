"""The traces of one function, merged where they agree, and their text."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

END = "end"  # closes a trace that returns nothing, and is not printed
REFUSE = "refuse"


@dataclass
class Decision:
    """Python branched on `subject`. Another run can force `key` to take the other way."""

    subject: str
    outcome: str
    key: Hashable = None
    inherited: bool = False  # from a constructor


@dataclass
class Rounds:
    """A loop, or another block, with the trace of each time that it ran."""

    header: str
    traces: list[Trace] = field(default_factory=list)
    count: str = ""  # as Run.unrolled names it


Trace = list["str | Decision | Rounds"]


@dataclass
class Branch:
    first: Decision
    arms: dict[str, Path] = field(default_factory=dict)


@dataclass
class Block:
    header: str
    body: Path = field(default_factory=list)


Path = list["str | Block | Branch"]  # a Branch comes last


class Conflict(Exception):
    """Two traces part with no decision between them, so Python read something that was not seen."""

    loop = ""


def _step_for(item: str | Decision | Rounds) -> str | Block | Branch:
    if isinstance(item, Decision):
        return Branch(item)
    return Block(item.header) if isinstance(item, Rounds) else item


def _title(step: str | Block | Branch) -> str:
    if isinstance(step, Branch):
        return f"when {step.first.subject}"
    return step.header if isinstance(step, Block) else step


def merge(path: Path, trace: Trace, on_branch: Callable[[Branch], None]) -> None:
    """After a Conflict, the path refuses from where the traces parted."""
    at = 0
    for item in trace:
        step = _step_for(item)
        if at == len(path):
            path.append(step)
            if isinstance(step, Branch):
                on_branch(step)
        elif path[at] == REFUSE:
            return
        elif (known := _title(path[at])) != _title(step):
            path[at:] = [REFUSE]
            raise Conflict(f"one run has `{known}` where another has `{_title(step)}`")
        step = path[at]
        at += 1
        if isinstance(step, Branch) and isinstance(item, Decision):
            path, at = step.arms.setdefault(item.outcome, []), 0
        elif isinstance(step, Block) and isinstance(item, Rounds):
            try:
                for each in item.traces:
                    merge(step.body, each, on_branch)
            except Conflict as conflict:
                conflict.loop = conflict.loop or item.count
                raise


def branches(path: Path) -> Iterator[Branch]:
    for step in path:
        if isinstance(step, Block):
            yield from branches(step.body)
        elif isinstance(step, Branch):
            yield step
            for arm in step.arms.values():
                yield from branches(arm)


# Each statement is a line, with the lines of its blocks.
Statements = list[str]
_REGISTER = re.compile(r"(?<![\w.$])[nt]\d+\b")
_ASSIGNMENT = re.compile(r"([nt]\d+(?: [nt]\d+)*) = (\w+)\(.*")
_READS_ONLY = {"shape", "dtype", "present", "requires_grad"}


def indented(statements: Statements) -> str:
    text = "\n".join(statements)
    text = re.sub(r"(?m)^([^ \n].*[^:\n])\n((?:del .*\n?)+)", _with_dels, text + "\n").rstrip("\n")
    return "".join(f"\n {line}" for line in text.splitlines())


def _with_dels(match: re.Match[str]) -> str:
    names = " ".join(line.removeprefix("del ") for line in match[2].splitlines())
    return f"{match[1]}; del {names}\n"


def _shared(arms: dict[str, Statements], end: int) -> Statements:
    """Takes off the statements that all arms have at that end."""
    shared: Statements = []
    while all(arms.values()) and len({arm[end] for arm in arms.values()}) == 1:
        shared += {arm.pop(end) for arm in arms.values()}
    return shared if end == 0 else shared[::-1]


def _choice(subject: str, arms: dict[str, Statements], *, may_change: bool) -> Statements:
    shared = _shared(arms, -1)
    first = [] if may_change else _shared(arms, 0)
    outcomes: dict[str, list[str]] = {}
    for outcome, arm in sorted(arms.items()):
        outcomes.setdefault(indented(arm), []).append(outcome)
    if len(outcomes) > 1:
        cases = [f"is {', '.join(values)}:{body}" for body, values in outcomes.items()]
        return [*first, f"when {subject}:{indented(cases)}", *shared]
    if arms.keys() == {"True", "False"}:
        return shared
    return [f"guard {subject} is {', '.join(sorted(arms))}", *shared]


class Printer:
    """Leaves out what nothing reads. In a constructor, that may be any operator."""

    def __init__(self, *, constructs: bool = False, settled: frozenset[str] = frozenset()) -> None:
        self.constructs = constructs
        self.settled = settled  # subjects on which the constructors refuse all but one outcome

    def statements(self, path: Path) -> Statements:
        later: Statements = []
        for step in reversed(path):
            if isinstance(step, Branch):
                later = self.branch(step)
            elif isinstance(step, Block):
                later.insert(0, f"{step.header}:{indented(self.statements(step.body))}")
            elif step != END:
                self.prepend(step, later)
        return later

    def branch(self, step: Branch) -> Statements:
        arms = {outcome: self.statements(arm) for outcome, arm in step.arms.items()}
        arms = {outcome: arm for outcome, arm in arms.items() if arm != [REFUSE]}
        if not arms:
            return [REFUSE]
        if len(step.arms) == 1 and step.first.inherited and step.first.key in self.settled:
            return next(iter(arms.values()))
        return _choice(step.first.subject, arms, may_change=step.first.key is None)

    def prepend(self, line: str, later: Statements) -> None:
        if later == [REFUSE] or (line.startswith("del ") and later and later[0][:6] == "return"):
            return
        if len(later) > 1 and (form := re.fullmatch(r"guard form is (\d+)", later[0])):
            targets = later[1].removesuffix("results")
            later[:2] = [f"{targets}{line} -> {form[1]}"]
            return
        match = _ASSIGNMENT.fullmatch(line)
        if match and (self.constructs or match[2] in _READS_ONLY):
            used = set(_REGISTER.findall("\n".join(later)))
            targets = " ".join(name if name in used else "_" for name in match[1].split())
            if not targets.strip("_ "):
                return
            line = targets + line[match.end(1) :]
        later.insert(0, line)
