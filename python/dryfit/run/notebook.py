"""Runs the cells that src/run/notebook.cpp has made into Python, as a kernel would."""

from __future__ import annotations
import __future__

import ast
import builtins
import contextlib
import importlib.metadata
import inspect
import json
import linecache
import os
import sys
import traceback
from typing import Any

from dryfit.run import channel, ipython, rewriting
from dryfit.run.signs import OWN_FOLDER

FRONT_ENDS = ("IPython", "ipywidgets")
PLATFORMS = ("google.colab", "kaggle_secrets")


class _Imports(ast.NodeTransformer):
    """Gives a cell stand-ins for the modules that need a browser.

    They stay out of sys.modules, where libraries would take them for a notebook's sign.
    """

    def __init__(self) -> None:
        self._absent: tuple[str, ...] = FRONT_ENDS + PLATFORMS

    def visit_Try(self, node: ast.Try) -> ast.AST:
        # This one asks whether it is on Colab, and has a way to go on if it is not.
        outer, self._absent = self._absent, FRONT_ENDS
        self.generic_visit(node)
        self._absent = outer
        return node

    def _bind(self, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> ast.stmt:
        module = getattr(statement, "module", None)
        path = f"{module}.{alias.name}" if module else alias.name
        bound: ast.stmt
        if f"{path}.".startswith(tuple(f"{name}." for name in self._absent)):
            name = alias.asname or alias.name.partition(".")[0]
            path = path if module or alias.asname else name
            text = "pass" if name == "*" else f"{name} = _notebook.imported({path!r})"
            bound = ast.parse(text).body[0]
        elif isinstance(statement, ast.Import):
            bound = ast.Import([alias])
        elif module == "tqdm" and alias.name == "tqdm_notebook":
            bound = ast.ImportFrom(module, [ast.alias("tqdm", alias.asname or alias.name)], 0)
        else:
            module = "tqdm" if module == "tqdm.notebook" else module
            bound = ast.ImportFrom(module, [alias], statement.level)
        for node in ast.walk(bound):
            ast.copy_location(node, statement)
        return bound

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        return [self._bind(node, alias) for alias in node.names]

    visit_ImportFrom = visit_Import


class _Kernel:
    def __init__(self) -> None:
        self.namespace = vars(sys.modules["__main__"])
        self._results: dict[str, Any] = self.namespace.setdefault("Out", {})
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._loop: Any = None

    def _evaluate(self, tree: ast.Module | ast.Expression, file: str) -> Any:
        mode = "exec" if isinstance(tree, ast.Module) else "eval"
        code = compile(tree, file, mode, self._flags, dont_inherit=True)
        self._flags |= (
            code.co_flags & __future__.annotations.compiler_flag
        )  # it holds for later cells
        result = eval(code, self.namespace)
        if not code.co_flags & inspect.CO_COROUTINE:
            return result
        import asyncio

        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop.run_until_complete(result)

    def run(self, source: str, file: str) -> None:
        """As InteractiveShell.run_cell."""
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        tree = _Imports().visit(compile(source, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True))
        if channel.SKIP_AHEAD:
            tree = rewriting.rewrite(tree, file)
        shows = tree.body and isinstance(tree.body[-1], ast.Expr)
        last = tree.body.pop().value if shows and not source.rstrip().endswith(";") else None
        self._evaluate(tree, file)
        # Jupyter keeps what a cell shows, so a model that was shown outlives its `del`.
        if last and (result := self._evaluate(ast.Expression(last), file)) is not None:
            self._results[file] = self.namespace["_"] = result


def _show(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(OWN_FOLDER):
        frames = frames.tb_next
    # Before 3.13 Python's own hook shows only lines that are on disk.
    is_own = sys.excepthook is sys.__excepthook__
    hook: Any = traceback.print_exception if is_own else sys.excepthook
    hook(type(error), error.with_traceback(frames), frames)


def main() -> None:
    with open(os.path.join(channel.SCRATCH, "notebook.json"), encoding="utf-8") as file:
        request = json.load(file)
    for package in request["packages"]:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            channel.note("cell-installed", f"{package} {importlib.metadata.version(package)}")
    ipython.install(os.environ.pop("DRYFIT_STAND_INS"))
    builtins._notebook = ipython  # type: ignore[attr-defined]
    sys.argv = [request["file"]]

    kernel = _Kernel()
    channel.note("cell-first")
    for cell in request["cells"]:
        if cell is request["cells"][-1]:
            channel.note("cell-last")
        ipython.cell = cell["name"]
        try:
            kernel.run(cell["source"], f"{request['file']}:{cell['name']}")
        except Exception as error:
            _show(error)
            if not cell["may_fail"]:
                sys.exit(1)
            channel.note("cell-failed", cell["name"])
