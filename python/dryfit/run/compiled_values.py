"""Gives a compiled graph's small results their values, since Inductor's kernels write none.

The nodes that lead to them are run on the CPU, by the rules of values/truth.py: what comes from
supplied tensors is true, and ids, counts and flags that come from weights are valid.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from dryfit.values import contents, guesses, tensors_in, truth
from dryfit.values.contents import ABSENT, ASSUMED, GUESSED, TRUE

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _example(node: Node) -> Any:
    return node.meta.get("val")


def _hint(size: Any) -> int:
    return int(size if isinstance(size, int) else size.node.hint or 0)


def _is_small(node: Node) -> bool:
    tensors = tensors_in(_example(node))
    return all(math.prod(map(_hint, x.shape)) < contents.large_for(x.dtype) for x in tensors)


def _is_discrete(node: Node) -> bool:
    return any(map(truth.is_discrete, tensors_in(_example(node))))


def _is_pure(node: Node) -> bool:
    """Collectives and custom operators really run, and must not run twice."""
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.namespace in ("aten", "prims") and not node.target._schema.is_mutable
    return getattr(node.target, "__module__", "") in ("_operator", "math", "torch")


def origin(node: Node) -> Node:
    """The node whose memory this one is a view of."""
    while getattr(node.target, "is_view", False):
        node = node.all_input_nodes[0]
    return node


def results(graph: GraphModule) -> list[tuple[int, Node]]:
    """The tensors that it makes and returns, with their places."""
    returned = next(iter(reversed(graph.graph.nodes))).args[0]
    return [
        (place, node)
        for place, node in enumerate(returned)
        if isinstance(node, Node)
        and isinstance(_example(node), torch.Tensor)
        and origin(node).op == "call_function"
    ]


class Sizes:
    """Works out shapes, which may be symbolic, from the numbers among a graph's inputs."""

    def __init__(self, graph: GraphModule) -> None:
        examples = (_example(node) for node in graph.graph.nodes if node.op == "placeholder")
        self._symbols = [
            (i, x.node.expr) for i, x in enumerate(examples) if isinstance(x, SYMBOLIC)
        ]

    def of(self, example: torch.Tensor, inputs: list[Any]) -> list[int]:
        known = {symbol: inputs[place] for place, symbol in self._symbols}
        return [
            x if isinstance(x, int) else int(x.node.expr.xreplace(known)) for x in example.shape
        ]


@dataclass
class _Value:
    value: Any
    certainty: int


@dataclass
class _Step:
    """A node, as it was before Inductor's passes rewrote the graph."""

    node: Node
    target: Any
    arguments: Any
    operands: list[Node]
    may_guess: bool


def _deliver(tensor: torch.Tensor, found: _Value, before: int) -> None:
    if tensor.is_cuda:
        truth.store(tensor, found.value, found.certainty, before)
    elif found.certainty < GUESSED:  # it may have been copied from what no kernel wrote
        with truth.plainly():
            tensor.data.copy_(found.value)


class SmallResults:
    def __init__(self, graph: GraphModule) -> None:
        nodes = list(graph.graph.nodes)
        computed: set[Node] = set()
        for node in nodes:
            if node.op == "call_function" and _is_pure(node):
                has_operands = _is_discrete(node) or computed.issuperset(node.all_input_nodes)
                if has_operands and _is_small(node):
                    computed.add(node)
            elif node.op in ("placeholder", "get_attr") and _is_small(node):
                computed.add(node)

        places = {node: i for i, node in enumerate(x for x in nodes if x.op == "placeholder")}
        self._results = [(place, node) for place, node in results(graph) if node in computed]
        # AOTAutograd leaves the writes to inputs at the end, as copies.
        copies = (node.args[:2] for node in nodes if node.target is torch.ops.aten.copy_.default)
        self._updates = [(places[to], new) for to, new in copies if to in places and to in computed]

        needed = {node for _, node in (*self._results, *self._updates)} & computed
        for node in reversed(nodes):
            if node in needed:
                needed.update(computed.intersection(node.all_input_nodes))
        self._inputs = {node: place for node, place in places.items() if node in needed}
        self._constants = {x: getattr(graph, str(x.target)) for x in needed if x.op == "get_attr"}
        self._steps = [
            _Step(x, x.target, (x.args, x.kwargs), x.all_input_nodes, _is_discrete(x))
            for x in nodes
            if x in needed and x.op == "call_function"
        ]
        self._sizes = Sizes(graph)

    def _run(self, step: _Step, found: dict[Node, _Value], inputs: list[Any]) -> _Value:
        worst = max(
            (found[x].certainty if x in found else ABSENT for x in step.operands), default=0
        )
        if worst == ABSENT and not step.may_guess:
            raise LookupError

        def zeros(example: torch.Tensor) -> torch.Tensor:
            zero = torch.zeros((), dtype=example.dtype, device="cpu")
            return zero.expand(self._sizes.of(example, inputs))

        def operand(node: Node) -> Any:
            return found[node].value if node in found else zeros(_example(node))

        name = getattr(step.target, "_opname", "")
        args, kwargs = map_arg(step.arguments, operand)
        if worst >= GUESSED and name in guesses.RANKINGS:
            made = [zeros(x).clone() for x in tensors_in(_example(step.node))]
            if made[-1].dtype == torch.int64:
                guesses.rank(name, args, kwargs, made[-1])
                return _Value(made if len(made) > 1 else made[0], ASSUMED)
        if any(x.numel() >= contents.LARGE_INDICES for x in tensors_in(args)):
            raise LookupError
        if "device" in kwargs:
            kwargs = {**kwargs, "device": torch.device("cpu")}
        if name == "device_put":
            return _Value(args[0], min(worst, GUESSED))
        return _Value(step.target(*args, **kwargs), min(worst, GUESSED))

    def _compute(self, inputs: list[Any]) -> dict[Node, _Value]:
        found = {}
        given = {node: inputs[place] for node, place in self._inputs.items()} | self._constants
        for node, value in given.items():
            if not isinstance(value, torch.Tensor):
                found[node] = _Value(value, TRUE)
            elif (certainty := contents.of(value)) < ABSENT:
                found[node] = _Value(truth.stand_in(value).clone(), certainty)
        for step in self._steps:
            # What is left out reads as zeros: the CPU may lack a kernel, or refuse a guess.
            with contextlib.suppress(Exception):
                found[step.node] = self._run(step, found, inputs)
        return found

    def run(self, compiled: Any, inputs: list[Any]) -> Any:
        """`compiled` empties `inputs`, to free each when it is done with it."""
        if not self._results and not self._updates:
            return compiled(inputs)
        with truth.plainly():
            found = self._compute(inputs)
        written = [(inputs[i], node, contents.of_block(inputs[i])) for i, node in self._updates]
        outputs = compiled(inputs)
        written += [(outputs[i], node, contents.UNWRITTEN) for i, node in self._results]
        for tensor, node, before in written:
            if tensor.numel() > 0:
                with contextlib.suppress(RuntimeError):  # an expanded tensor cannot be written
                    _deliver(tensor, found.get(node, _Value(None, ABSENT)), before)
        return outputs
