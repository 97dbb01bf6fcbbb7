"""Hides dryfit from Dynamo, so that torch.compile makes the graphs that it would make on a card.

Dynamo meets dryfit's code in two ways. As a frame that starts to run, it is skipped. As a call in
a function that is being traced, it does nothing but what the script would have done. The watcher
hears of what was traced when the graph runs.
"""

from __future__ import annotations

import builtins
import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch.compiler import is_dynamo_compiling

from dryfit.run import channel, compiled_graphs, job, loops, patches
from dryfit.run.pace import pace
from dryfit.run.patches import Function, after_import, around
from dryfit.run.signs import OWN_FOLDER

if TYPE_CHECKING:
    from dryfit.run.watcher import Watcher

TRACEABLE = (__file__, patches.__file__)

Modules = list[weakref.ref[torch.nn.Module]]


class _Traced:
    """What Dynamo has met since it made its last graph."""

    modules: Modules = []  # noqa: RUF012
    optimizers: list[weakref.ref[torch.optim.Optimizer]] = []  # noqa: RUF012


class _Loops:
    """loops.py, as rewritten source calls it. Dynamo takes a class as a builtin, but no module."""

    @staticmethod
    def rounds(site: str, iterable: Any, *details: Any) -> Any:
        return iterable if is_dynamo_compiling() else loops.rounds(site, iterable, *details)

    @staticmethod
    def enter(site: str) -> None:
        if not is_dynamo_compiling():
            loops.enter(site)

    @staticmethod
    def again(site: str) -> bool:
        return True if is_dynamo_compiling() else loops.again(site)

    @staticmethod
    def branch(*details: Any) -> Any:
        return details[-1] if is_dynamo_compiling() else loops.branch(*details)


def _leave_step_to_graph(context: Any) -> None:
    """Where nothing has been traced there may be no graph, and nothing for a break to split."""
    if not any(node.op.startswith("call") for node in context.graph().nodes):
        context.graph_break()
    variable = context.get_local("optimizer")._i_will_not_complain_if_bc_breaks_VariableTracker()
    _Traced.optimizers.append(weakref.ref(variable.value))


def step_hook(after_step: Function) -> Function:
    """An optimizer's hook, which a compiled function may trace into."""

    def hook(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if is_dynamo_compiling():
            torch._dynamo.comptime.comptime(_leave_step_to_graph)
        else:
            patches.with_callback(None, after_step, optimizer)

    return hook


def _outermost(modules: Modules) -> Modules:
    found: Modules = []
    inner: set[int] = set()
    for module in (reference() for reference in modules):
        if module is not None and id(module) not in inner:
            found.append(weakref.ref(module))
            inner.update(map(id, module.modules()))
    return found


def _note_autocast(graph: torch.fx.GraphModule) -> None:
    """It may be on around the graph, or be turned on inside it."""
    enter = torch.amp.autocast_mode._enter_autocast
    nodes = (node for node in graph.graph.nodes if node.target is enter)
    entries = (node.args for node in nodes if len(node.args) > 2)
    dtypes = [dtype for device, dtype, is_on, *_ in entries if is_on and device == "cuda"]
    if dtypes or torch.is_autocast_enabled():
        dtype = next(filter(None, dtypes), torch.get_autocast_dtype("cuda"))
        job.facts.setdefault("autocast", str(dtype))


def _tell_watcher(watcher: Watcher, compiled: Function) -> Function:
    models, optimizers = _outermost(_Traced.modules), _Traced.optimizers

    def run(*args: Any) -> Any:
        called = [model for model in (reference() for reference in models) if model is not None]
        if pace.depth > 0 or not called:
            result = compiled(*args)
        else:
            result = watcher.run_traced(called, compiled, args)
        for reference in optimizers:
            if (optimizer := reference()) is not None:
                watcher.after_step(optimizer)
        return result

    return run if models or optimizers else compiled


def install(watcher: Watcher) -> None:
    @after_import("torch._dynamo")
    def hide(dynamo: Any) -> None:
        patches.is_traced = is_dynamo_compiling
        patches.set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        builtins._dryfit = _Loops  # type: ignore[attr-defined]

        @around(dynamo.trace_rules, "check_file")
        def check_file(original: Function, file: str | None, is_inlined_call: bool = False) -> Any:
            if file and file.startswith(OWN_FOLDER) and not (is_inlined_call and file in TRACEABLE):
                return dynamo.trace_rules.SkipResult(True, "dryfit")
            return original(file, is_inlined_call)

        @around(dynamo.convert_frame, "_compile")
        def compile_frame(original: Function, *args: Any, **kwargs: Any) -> Any:
            pace.depth += 1  # its passes, on fake tensors, are not the script's
            try:
                return original(*args, **kwargs)
            except (dynamo.exc.InternalTorchDynamoError, dynamo.exc.TorchRuntimeError) as error:
                # dryfit may be the cause. If the script is, it will fail eagerly too.
                compiled_graphs.note_failure(error)
                dynamo.config.suppress_errors = True
                raise
            finally:
                pace.depth -= 1

        @around(dynamo.output_graph.OutputGraph, "__init__")
        def begin_graph(original: Function, *args: Any, **kwargs: Any) -> None:
            _Traced.modules, _Traced.optimizers = [], []
            original(*args, **kwargs)

        @around(dynamo.variables.builder.VariableBuilder, "wrap_module")
        def meet_module(original: Function, builder: Any, module: torch.nn.Module) -> Any:
            _Traced.modules.append(weakref.ref(module))
            return original(builder, module)

        @around(dynamo.output_graph.OutputGraph, "call_user_compiler")
        def compile_graph(original: Function, output: Any, graph: Any, *args: Any) -> Any:
            _note_autocast(graph)
            try:
                compiled = original(output, graph, *args)
            except dynamo.exc.BackendCompilerFailed as error:
                # These only tell Dynamo to break the graph, or to start again.
                if isinstance(error.inner_exception, dynamo.exc.TorchDynamoException):
                    raise
                compiled_graphs.note_failure(error)
                compiled = graph.forward
            return compiled if output.export else _tell_watcher(watcher, compiled)

        @around(dynamo.variables.functions.SkipFunctionVariable, "call_function")
        def break_graph(original: Function, variable: Any, *args: Any, **kwargs: Any) -> Any:
            code = getattr(variable.value, "__code__", None)
            if code and code.co_filename.startswith(OWN_FOLDER):
                channel.note("compile", f"dryfit's stand-in for {code.co_name} split a graph")
            return original(variable, *args, **kwargs)

    @after_import("torch._inductor.compile_fx")
    def watch_inductor(inductor: Any) -> None:
        compiled_graphs.watch(inductor, watcher)
