"""Tells the watcher what goes on inside Inductor's graphs, where no module is called."""

from __future__ import annotations

import copy
import functools
import re
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule, Node

from dryfit.run import channel
from dryfit.run.compiled_values import Sizes, SmallResults, origin, results
from dryfit.run.patches import Function, around

if TYPE_CHECKING:
    from dryfit.run.watcher import Watcher


def note_failure(error: BaseException) -> None:
    cause = getattr(error, "inner_exception", error)
    summary = f"{type(cause).__name__}: {cause}".partition("\n")[0][:200].rstrip(".!")
    channel.note("compile", f"a graph was run eagerly, after {summary}")


def _module_path(node: Node) -> str:
    """`up.0`, from such a source as `L['self']._modules['up'][0]`."""
    stack = list(origin(node).meta.get("nn_module_stack", {}).values())
    words = re.findall(r"\w+", stack[-1][0].partition("]")[2] if stack else "")
    return ".".join(word for word in words if word != "_modules")


def _is_sized_by_values(node: Node) -> bool:
    """A number that a kernel of the same graph was to compute. It would read as zero."""
    reads = node.target is torch.ops.aten._local_scalar_dense.default
    is_size = reads and isinstance(node.meta.get("val"), torch.SymInt)
    return is_size and origin(node.all_input_nodes[0]).op != "placeholder"


class _Graph:
    def __init__(self, graph: GraphModule, watcher: Watcher) -> None:
        nodes = graph.graph.nodes
        self._watcher = watcher
        self._values = SmallResults(graph)
        self._sizes = Sizes(graph)
        self._paths = [(place, _module_path(node)) for place, node in results(graph)]
        self._modules: dict[str, list[str]] = {}  # of its results, by the module that runs it
        self._is_sized_by_values = any(map(_is_sized_by_values, nodes))
        self._embeddings = [
            [operand.meta["val"] for operand in node.args[:2]]
            for node in nodes
            if node.target is torch.ops.aten.embedding.default
        ]

    def _modules_under(self, outer: str) -> list[str]:
        if outer not in self._modules:
            names = set(self._watcher.census.names.values())
            self._modules[outer] = [
                next((name for name in (f"{outer}.{path}", path) if name in names), outer)
                for _, path in self._paths
            ]
        return self._modules[outer]

    def run(self, compiled: Function, inputs: list[Any]) -> Any:
        journal = self._watcher.journal
        if self._is_sized_by_values:
            channel.note("compile", "a graph reads a size from a tensor that it computes")
        for operands in self._embeddings:
            table, ids = (torch.empty(self._sizes.of(x, inputs), device="meta") for x in operands)
            self._watcher.see_tokens(ids, table)
        outputs = self._values.run(compiled, inputs)
        for (place, _), module in zip(self._paths, self._modules_under(journal.module)):
            journal.label(outputs[place], "", module)
        return outputs


def watch(inductor: Any, watcher: Watcher) -> None:
    def compile_inner(graph: GraphModule, *args: Any, **kwargs: Any) -> Any:
        watched = _Graph(graph, watcher)
        # Dynamo hears of a forward graph's failure. Backward is compiled when it first runs.
        spare = copy.deepcopy(graph.graph) if kwargs.get("is_backward") else None
        try:
            compiled = inductor.compile_fx_inner(graph, *args, **kwargs)
        except Exception as error:
            if spare is None:
                raise
            note_failure(error)
            return inductor.make_boxed_func(GraphModule(graph, spare).forward)
        if hasattr(compiled, "current_callable"):  # or else it has no operators
            compiled.current_callable = functools.partial(watched.run, compiled.current_callable)
        return compiled

    @around(inductor, "compile_fx")
    def compile_fx(original: Function, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 3:
            kwargs.setdefault("inner_compile", compile_inner)
        return original(*args, **kwargs)

    @around(torch._C._dynamo.guards, "_empty_strided_cuda")  # it goes round the dispatcher
    def allocate(original: Function, *args: Any) -> Any:
        watcher.journal.account()
        tensor = original(*args)
        watcher.journal.account("compiled")
        watcher.journal.label(tensor)
        return tensor
