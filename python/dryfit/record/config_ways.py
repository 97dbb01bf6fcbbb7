"""Traces a method of a config class down each way that it can go.

Statements that share no variable are traced apart, or their ways would multiply.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import textwrap
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from dryfit.record import paths
from dryfit.record.scope import Again, Current, Run, Scope, Unrecordable, bare
from dryfit.record.symbols import spelled
from dryfit.record.unknown_configs import Config, Keywords, globals_for

MOST_WAYS = 200


class _AllKeywords(ast.NodeTransformer):
    """`{key: kwargs[key] for key in names if key in kwargs}` needs no guards: a program's dict
    leaves out the keys that are missing."""

    def visit_DictComp(self, node: ast.DictComp) -> ast.DictComp:
        for each in node.generators:
            each.ifs = [test for test in each.ifs if not ast.unparse(test).endswith(" in kwargs")]
        return node


class _VisibleIdentity(ast.NodeTransformer):
    """A stand-in cannot see `x is False`, so that becomes a call."""

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        (test, *more), other = node.ops, node.comparators[0]
        is_truth = isinstance(other, ast.Constant) and isinstance(other.value, bool)
        if more or not is_truth or not isinstance(test, (ast.Is, ast.IsNot)):
            return node
        call = ast.Call(ast.Name("is_exactly", ast.Load()), [node.left, other], [])
        made = call if isinstance(test, ast.Is) else ast.UnaryOp(ast.Not(), call)
        return ast.fix_missing_locations(ast.copy_location(made, node))


def _variables(statements: list[ast.stmt], use: type) -> set[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    local = {id(name) for n in nodes if isinstance(n, ast.comprehension) for name in ast.walk(n)}
    names = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use))
    return {name.id for name in names if use is ast.Load or id(name) not in local} - {"kwargs"}


def parts_of(function: Any) -> Iterator[tuple[Callable[..., Any], str]]:
    """The function and its source, cut wherever no variable and no `return` reaches across."""
    tree = _AllKeywords().visit(ast.parse(textwrap.dedent(inspect.getsource(function))))
    definition = _VisibleIdentity().visit(tree).body[0]
    body, start = definition.body, 0
    given = inspect.signature(function).parameters.values()
    defaults = {each.name: each.default for each in given if each.default is not each.empty}
    definition.decorator_list, definition.returns = [], None
    definition.args = ast.parse("lambda self, kwargs: 0").body[0].value.args  # type: ignore
    for end in range(1, len(body) + 1):
        part, rest = body[start:end], body[end:]
        returns = any(isinstance(node, ast.Return) for each in part for node in ast.walk(each))
        if not rest or not (returns or _variables(part, ast.Store) & _variables(rest, ast.Load)):
            definition.body, start = part, end
            namespace = globals_for(function) | defaults
            exec(compile(tree, function.__code__.co_filename, "exec"), namespace)
            yield namespace[definition.name], "\n".join(map(ast.unparse, part))


def every_way(cls: type, part: Callable[..., Any]) -> paths.Statements:
    merged: paths.Path = []
    waiting: list[dict[Hashable, Any]] = [{}]
    options: dict[Hashable, dict[str, Any]] = {}
    for forced in waiting:
        scope = _Ordered(Run(forced, print, lambda *_: 0, options, set(), {}), "")
        scope.run.scopes.append(scope)
        Current.run = scope.run
        with contextlib.suppress(Exception, Again):
            part(Config(cls), Keywords(cls))
            if not scope.loops and all(loop.is_used for loop in scope.begun):
                paths.merge(merged, [*scope.trace, paths.END], lambda _: None)
        Current.run = None
        for at, (subject, taken) in list(enumerate(scope.taken))[len(forced) :]:
            others = [True] if taken is False else options.get(subject, {}).values()
            before = {place: value for place, (_, value) in enumerate(scope.taken[:at])}
            waiting += [before | {at: other} for other in others if len(waiting) < MOST_WAYS]
    return paths.Printer().statements(merged) if merged else [paths.REFUSE]


@dataclasses.dataclass
class _Ordered(Scope):
    """Decisions are forced by their number, since a key may change between two of them."""

    taken: list[tuple[str, Any]] = dataclasses.field(default_factory=list)

    def decide(self, text: str, value: Any, *, inherited: bool = False) -> Any:
        subject = bare(self.render(text))
        if (known := (subject, isinstance(value, bool))) not in self.known:
            self.known[known] = value = self.run.forced.get(len(self.taken), value)
            self.taken.append((subject, value))
            if value == "":
                raise Unrecordable(f"{subject} has no value")
            self.trace.append(paths.Decision(subject, spelled(value)))
        return self.known[known]
