"""Replaces a module's forward on the instance, so its class and its state dict stay as they are."""

from __future__ import annotations

import functools
import types
from typing import Any, Callable

import torch


class Patches:
    def __init__(self) -> None:
        self._active = True
        self._made: list[tuple[torch.nn.Module, Any, Any]] = []

    def around(self, module: torch.nn.Module, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the module, its forward so far, and the arguments."""
        earlier = module.forward
        function = getattr(earlier, "__func__", None)

        # A method, so that a deep copy binds it anew. The Trainer reads its signature.
        @functools.wraps(function or type(module).forward)
        def forward(own: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            inner = types.MethodType(function, own) if function else earlier
            return wrapper(own, inner, *args, **kwargs) if self._active else inner(*args, **kwargs)

        patched = types.MethodType(forward, module)
        self._made.append((module, vars(module).get("forward"), patched))
        vars(module)["forward"] = patched

    def undo(self) -> None:
        """A patch that another library has wrapped since then stays, and passes its calls on."""
        self._active = False
        while self._made:
            module, earlier, patched = self._made.pop()
            if vars(module).get("forward") is patched:
                del vars(module)["forward"]
                if earlier:
                    vars(module)["forward"] = earlier
