"""Takes the truth from what a Triton kernel would have written, going by its source."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import Any


def _names(node: ast.AST) -> Iterator[str]:
    """Those that may carry a pointer into `node`. What is loaded through one is only a number."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "load"):
        for part in ast.iter_child_nodes(node):
            yield from _names(part)


def _destinations(call: ast.Call) -> list[ast.expr]:
    operands = [*call.args, *(keyword.value for keyword in call.keywords)]
    if not isinstance(call.func, ast.Attribute):
        return operands  # a helper may write through any
    writes = call.func.attr.startswith(("store", "atomic_", "scatter"))
    return [call.func.value, *operands[:1]] if writes else []


@functools.cache
def _written(source: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(source)))
    calls = (node for node in nodes if isinstance(node, ast.Call))
    names = {name for call in calls for place in _destinations(call) for name in _names(place)}
    assignments = [
        ({name for target in node.targets for name in _names(target)}, {*_names(node.value)})
        for node in nodes
        if isinstance(node, ast.Assign)
    ]
    while more := {x for to, value in assignments if to & names for x in value} - names:
        names |= more
    return names


def note(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for name, value in (*zip(kernel.arg_names, args), *kwargs.items()):
        if getattr(value, "is_cuda", False):
            from dryfit.values import contents  # Triton can be imported before PyTorch

            if contents.of_block(value) < contents.GUESSED and name in _written(kernel.src):
                contents.write(value, contents.GUESSED)
