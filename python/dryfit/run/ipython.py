"""What cells expect of IPython, Colab and Kaggle. src/run/cells.cpp writes the calls."""

from __future__ import annotations

import builtins
import os
import re
import shlex
import shutil
import string
import subprocess
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from dryfit.run import channel
from dryfit.run.patches import Function, after_import, around

VARIABLE = re.compile(r"\$(\$?[\w.]+)(?=(?:[^']*'[^']*')*[^']*$)")  # outside single quotes
PYTHON_INSTALLER = re.compile(r"\S*python[\d.]*\s+-m\s+(?=(?:pip|uv)\s)")
# A command of these alone cannot have been a part of the job.
ONLY_LOOK = re.compile(r"(nvidia-smi|nvcc|ls|ll|cat|head|tail|du|df|free|tree|mkdir)\b[^;&\n]*")

cell = ""  # that is running


class Nothing:
    """A widget, a picture or a service. It takes any call."""

    def __init__(self, path: str = "") -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return imported(f"{self._path}.{name}")

    def __call__(self, *args: Any, **_: Any) -> Any:
        if self._path.startswith(("google.", "kaggle_secrets.")):
            channel.note("cell-platform", self._path)
        if self._path.endswith((".userdata.get", ".get_secret")):
            return os.environ.get(args[0], "") if args else ""
        return self

    def __enter__(self) -> Nothing:
        return self

    def __exit__(self, *_: Any) -> None:
        return None

    def __iter__(self) -> Iterator[Any]:
        return iter(())


def imported(path: str) -> Any:
    return get_ipython if path.endswith(".get_ipython") else Nothing(path)


class _Shell(Nothing):
    """For cells that call what IPython would have made of their magics."""

    def __getattr__(self, name: str) -> Any:
        return globals()[name] if name in ("system", "getoutput") else super().__getattr__(name)

    def run_line_magic(self, name: str, line: str = "") -> Any:
        return {"env": env, "cd": cd, "run": run}.get(name, lambda _: skip(f"%{name}"))(line)

    def run_cell_magic(self, name: str, *_: Any) -> None:
        skip(f"%%{name}")


def get_ipython() -> _Shell:
    return _Shell()


def _expand(text: str) -> str:
    """As InteractiveShell.var_expand: `{code}` and `$name`, or nothing if one of them fails."""
    frame: Any = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back

    def value(code: str) -> Any:
        return eval(code, frame.f_globals, frame.f_locals)

    def of_dollar(found: re.Match[str]) -> str:
        return found[1] if found[1].startswith("$") else str(value(found[1]))

    try:
        return "".join(
            VARIABLE.sub(of_dollar, literal) + (format(value(code), form or "") if code else "")
            for literal, code, form, _ in string.Formatter().parse(text)
        )
    except Exception:
        return text


def _run(command: str, **options: Any) -> Any:
    """A command that fails does not stop a notebook."""
    command = PYTHON_INSTALLER.sub("", command)
    done = subprocess.run(
        command, shell=True, executable=shutil.which("bash"), text=True, errors="replace", **options
    )
    if done.returncode != 0 and not ONLY_LOOK.fullmatch(command.strip()):
        channel.note("cell-failed", cell)
    return done


def system(command: str) -> None:
    _run(_expand(command), stdin=subprocess.DEVNULL)


def getoutput(command: str) -> Any:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return _run(_expand(command), **pipes).stdout.splitlines()


def script(program: str, body: str) -> None:
    is_shell = program.split()[0].endswith("sh")
    _run(_expand(program), input=(PYTHON_INSTALLER.sub("", body) if is_shell else body) + "\n")


def env(line: str) -> Any:
    name, *value = re.split("=" if "=" in line else r"\s+", _expand(line), maxsplit=1)
    if not value:
        return os.environ.get(name) if name else dict(os.environ)
    os.environ[name.strip()] = value[0].strip()
    return None


def cd(line: str) -> None:
    folder = _expand(line).removeprefix("-q ").strip("'\" ").replace("\\ ", " ") or "~"
    try:
        os.chdir(os.path.expanduser(folder))
    except OSError as error:  # such as Colab's /content. IPython goes on too.
        print(error, file=sys.stderr)


def writefile(line: str, body: str) -> None:
    *options, path = shlex.split(_expand(line), comments=True)
    mode = "a" if {"-a", "--append"} & set(options) else "w"
    with open(os.path.expanduser(path), mode, encoding="utf-8") as file:
        file.write(body if body.endswith("\n") else body + "\n")


def run(line: str) -> None:
    """%run: a script in this process, whose variables the notebook then has."""
    words = shlex.split(_expand(line), comments=True)
    namespace = vars(sys.modules["__main__"])
    shares = words[:1] == ["-i"]
    path, *arguments = words[shares:] or ["-"]
    if path.startswith("-") or path.endswith((".ipynb", ".ipy")):
        return skip(f"%run {path}")
    path = os.path.abspath(path if os.path.exists(path) else path + ".py")
    outer, sys.argv = sys.argv, [path, *arguments]
    sys.path.insert(0, os.path.dirname(path))
    try:
        # A loader's code has its loops rewritten, and runpy.run_path's has not.
        code = SourceFileLoader("__main__", path).get_code("__main__")
        made = {**(namespace if shares else {}), "__name__": "__main__", "__file__": path}
        exec(code, made)  # type: ignore[arg-type]
        namespace.update((name, x) for name, x in made.items() if not name.startswith("__"))
    except SystemExit as end:
        if end.code:
            channel.note("cell-failed", cell)
    finally:
        sys.argv = outer
    return None


def skip(magic: str) -> None:
    channel.note("cell-magic", f"{magic} in {cell}")


def install(stand_ins: str) -> None:
    # The kernel's own Python comes next, as in an activated environment.
    folders = [stand_ins, os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
    os.environ["PATH"] = os.pathsep.join(folders)
    vars(builtins).update(display=Nothing(), get_ipython=get_ipython)

    @around(subprocess.Popen, "__init__")
    def start(original: Function, process: Any, args: Any, *rest: Any, **options: Any) -> None:
        if isinstance(args, (list, tuple)) and [*args[1:3]] in (["-m", "pip"], ["-m", "uv"]):
            args = args[2:]
        original(process, args, *rest, **options)

    @after_import("huggingface_hub._login")
    def without_login(module: Any) -> None:
        def login(token: str | None = None, *_: Any, **__: Any) -> None:
            channel.note("cell-login", "huggingface_hub")
            if token:
                os.environ.setdefault("HF_TOKEN", token)

        module.login = module.notebook_login = module.interpreter_login = login
