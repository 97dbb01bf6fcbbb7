"""Changes a library at the moment that the script imports it."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any, Callable

Function = Callable[..., Any]
Patch = Callable[[Any], None]


class _Finder:
    def __init__(self) -> None:
        self.patches: dict[str, list[Patch]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        patches = self.patches.pop(name, None)
        if not patches:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.patches[name] = patches  # the script may only be asking whether it exists
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                for patch in patches:
                    patch(module)

            spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


_finder = _Finder()
sys.meta_path.insert(0, _finder)


def after_import(*names: str) -> Callable[[Patch], Patch]:
    def register(patch: Patch) -> Patch:
        for name in names:
            if name in sys.modules:
                patch(sys.modules[name])
            else:
                _finder.patches.setdefault(name, []).append(patch)
        return patch

    return register


# compiling.py puts Dynamo's own in place of these two.
def is_traced() -> bool:
    return False


def set_eval_frame(callback: Any) -> Any:
    """`callback` compiles each frame that starts. Returns the one before."""
    return None


def with_callback(callback: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    before = set_eval_frame(callback)
    try:
        return function(*args, **kwargs)
    finally:
        set_eval_frame(before)


def around(owner: Any, name: str) -> Callable[[Function], Function]:
    """Replaces `owner.name` by a function that gets the original as its first argument.

    torch.compile sees only the original.
    """

    def replace(replacement: Function) -> Function:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replaced(*args: Any, **kwargs: Any) -> Any:
            if is_traced():
                return original(*args, **kwargs)
            callback = set_eval_frame(None)
            if callback is None:
                return replacement(original, *args, **kwargs)
            try:
                compilable = functools.partial(with_callback, callback, original)
                return replacement(compilable, *args, **kwargs)
            finally:
                set_eval_frame(callback)

        setattr(owner, name, replaced)
        return replacement

    return replace
