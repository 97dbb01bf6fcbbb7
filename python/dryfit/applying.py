"""`dryfit.apply`: takes the levers of a fix that are made on the model."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from dryfit import levers
from dryfit.results import Fix

LEVERS = ("checkpoint_blocks", "offload_activations", "chunked_loss")


def apply(
    model: torch.nn.Module,
    fix: Fix | Mapping[str, Any] | None = None,
    *,
    checkpoint_blocks: int | str | None = None,
    offload_activations: bool | None = None,
    chunked_loss: bool | None = None,
    blocks: Iterable[torch.nn.Module] | None = None,
) -> levers.Applied:
    """Patches `model` in place. Its loss, gradients and state dict stay the same.

    `fix` is one of `dryfit.fit`'s, its JSON, or a dict of settings, and the keywords override it.
    `blocks` names the modules to checkpoint, where those that are found are not the right ones.
    """
    if isinstance(fix, Mapping) and "changes" in fix:
        fix = Fix.from_json(fix)
    settings: dict[str, Any] = dict(fix.settings if isinstance(fix, Fix) else fix or {})
    given = dict(zip(LEVERS, (checkpoint_blocks, offload_activations, chunked_loss)))
    settings |= {name: value for name, value in given.items() if value is not None}
    if others := [f"{name}={value}" for name, value in settings.items() if name not in LEVERS]:
        warnings.warn(
            f"dryfit.apply does not set {', '.join(others)}. Do that yourself.", stacklevel=2
        )
    return levers.patch(model, blocks=blocks, **{k: v for k, v in settings.items() if k in LEVERS})
