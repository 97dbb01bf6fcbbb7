"""Replaces a module's forward on the instance, so its class and its state dict stay as they are."""

from __future__ import annotations

import functools
import itertools
import types
from typing import Any, Callable

import torch

_numbers = itertools.count()


class Patches:
    def __init__(self) -> None:
        self._active = True
        self._made: list[tuple[torch.nn.Module, str, Any]] = []

    def around(self, module: torch.nn.Module, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the module, its forward so far, and the arguments."""
        # Another library's patch stays on the instance, so that a deep copy gets its own.
        earlier = f"_forward_before_dryfit_{next(_numbers)}"
        if "forward" in vars(module):
            vars(module)[earlier] = module.forward

        # A method, so that a deep copy binds it anew. The Trainer reads its signature.
        @functools.wraps(getattr(module.forward, "__func__", type(module).forward))
        def forward(own: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            inner = vars(own).get(earlier) or types.MethodType(type(own).forward, own)
            return wrapper(own, inner, *args, **kwargs) if self._active else inner(*args, **kwargs)

        patched = types.MethodType(forward, module)
        self._made.append((module, earlier, patched))
        vars(module)["forward"] = patched

    def undo(self) -> None:
        """A patch that another library has wrapped since then stays, and passes its calls on."""
        self._active = False
        while self._made:
            module, earlier, patched = self._made.pop()
            if vars(module).get("forward") is patched:
                del vars(module)["forward"]
                if earlier in vars(module):
                    vars(module)["forward"] = vars(module).pop(earlier)
