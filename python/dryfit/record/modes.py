"""Where a forward pass turns gradients or autocast off."""

from __future__ import annotations

from typing import Any

import torch

from dryfit.record.scope import Scope, Unrecordable


class Autocast:
    """torch.autocast, as far as models use it: to turn it off."""

    depth_off = 0

    def __init__(self, device_type: Any = None, dtype: Any = None, enabled: Any = True, **_: Any):
        if enabled:
            raise Unrecordable("the model turns autocast on")

    def __enter__(self) -> None:
        Autocast.depth_off += 1

    def __exit__(self, *_: Any) -> None:
        Autocast.depth_off -= 1


def sync_modes(scope: Scope) -> None:
    """`with torch.no_grad()` and the like become a line before the next operator."""
    if scope.constructs:
        return
    for mode, is_on in (("grad", torch.is_grad_enabled()), ("autocast", not Autocast.depth_off)):
        if scope.modes.setdefault(mode, is_on) != is_on:
            scope.modes[mode] = is_on
            scope.emit(f"{mode}_mode({is_on})")
