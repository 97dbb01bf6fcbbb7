"""Checkpoints the first blocks of any model."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

from dryfit.levers.patching import Patches
from dryfit.levers.replay import run_checkpointed

# Lists of these run side by side within a block.
SIDE_BY_SIDE = ("experts", "heads")


def composite_children(stack: torch.nn.Module) -> list[torch.nn.Module]:
    """A layer under one of PEFT's adapters is still a layer."""
    return [c for c in stack.children() if list(c.children()) and not hasattr(c, "base_layer")]


def find_blocks(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The innermost members of lists that repeat a class: Swin's blocks, and not its stages."""
    stacks = [
        composite_children(module)
        for name, module in model.named_modules()
        if isinstance(module, (torch.nn.ModuleList, torch.nn.Sequential))
        and not any(word in SIDE_BY_SIDE for word in name.split("."))
    ]
    repeated = {k for stack in stacks for k, n in Counter(map(type, stack)).items() if n > 1}
    stacks = [s for s in stacks if repeated & set(map(type, s))] or [
        s for s in stacks if len(s) == 1
    ]
    members = dict.fromkeys(member for stack in stacks for member in stack)
    return [m for m in members if sum(inner in members for inner in m.modules()) == 1]


def is_checkpointed_already(block: torch.nn.Module) -> bool:
    return getattr(block, "gradient_checkpointing", False) is True


def checkpoint_first(
    patches: Patches,
    model: torch.nn.Module,
    count: int | str,
    blocks: Iterable[torch.nn.Module] | None,
) -> None:
    found = find_blocks(model) if blocks is None else list(blocks)
    if not found:
        raise ValueError(f"{type(model).__name__} has no list of blocks. Name them with blocks=.")
    most = len(found) if count == "all" else count
    if not isinstance(most, int) or isinstance(most, bool) or most < 0:
        raise ValueError(f'checkpoint_blocks cannot be {count!r}. Give a number, or "all".')
    # By the order in which they run, since a model may hold blocks that this job never reaches.
    places: dict[int, int] = {}

    def run(key: int, block: torch.nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        wanted = places.setdefault(key, len(places)) < most and not is_checkpointed_already(block)
        if not (wanted and block.training and torch.is_grad_enabled()):
            return forward(*args, **kwargs)
        return run_checkpointed(block, forward, *args, **kwargs)

    for key, block in enumerate(found):
        patches.around(block, functools.partial(run, key))
