"""The levers for which frameworks have no flag. They need PyTorch, and not dryfit's C++ core."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from dryfit.levers import blocks as block_lever
from dryfit.levers import loss, offload
from dryfit.levers.patching import Patches

# By the outermost Transformers model, or the module that has none.
IN_EFFECT: weakref.WeakKeyDictionary[torch.nn.Module, dict[str, Any]] = weakref.WeakKeyDictionary()


class Applied:
    """What `apply` did. `undo` takes it back, as does leaving a `with` block."""

    def __init__(self, patches: Patches, root: torch.nn.Module, settings: dict[str, Any]) -> None:
        self._patches, self._root = patches, root
        self.settings = IN_EFFECT[root] = settings

    def undo(self) -> None:
        self._patches.undo()
        if IN_EFFECT.get(self._root) is self.settings:
            del IN_EFFECT[self._root]

    def __enter__(self) -> Applied:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def in_effect(root: torch.nn.Module) -> dict[str, Any]:
    return IN_EFFECT.get(root, {})


def outermost_transformers(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Wrappers such as PEFT's pass the model's attributes on, but not those of its class."""
    if hasattr(type(module), "base_model_prefix"):
        yield module
        return
    for child in module.children():
        yield from outermost_transformers(child)


def check_packing(arguments: dict[str, Any]) -> None:
    """Transformers' masks keep packed sequences apart only where there is no cache."""
    positions = arguments.get("position_ids")
    deciding = ("attention_mask", "use_cache", "cache", "past_key_values")
    if positions is None or any(arguments.get(name) is not None for name in deciding):
        return
    if positions.dim() == 2 and (positions.diff() != 1).any():
        raise ValueError(
            "dryfit.apply builds no KV cache, and that decides whether these packed sequences see "
            "each other. Set model.config.use_cache = False, which keeps them apart."
        )


@contextlib.contextmanager
def without_cache(model: torch.nn.Module, arguments: dict[str, Any]) -> Iterator[None]:
    """A cache would keep what the levers drop. The config gets saved, so it is put back."""
    configs = [getattr(module, "config", None) for module in model.modules()]
    caching: list[Any] = [config for config in configs if getattr(config, "use_cache", False)]
    if caching:
        check_packing(arguments)
    for config in caching:
        config.use_cache = False
    try:
        yield
    finally:
        for config in caching:
            config.use_cache = True


def patch(
    model: torch.nn.Module,
    checkpoint_blocks: int | str = 0,
    offload_activations: bool = False,
    chunked_loss: bool = False,
    blocks: Iterable[torch.nn.Module] | None = None,
) -> Applied:
    roots = list(outermost_transformers(model)) or [model]
    if in_effect(roots[0]):
        raise ValueError("dryfit.apply is in effect on this model already. Undo that first.")
    given = {
        "checkpoint_blocks": checkpoint_blocks,
        "offload_activations": offload_activations,
        "chunked_loss": chunked_loss,
    }
    settings = {name: value for name, value in given.items() if value}

    def in_context(module: torch.nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
        if not (module.training and torch.is_grad_enabled()):
            return forward(*args, **kwargs)
        saving = offload.saving_on_host() if offload_activations else contextlib.nullcontext()
        with without_cache(module, kwargs), saving:
            return forward(*args, **kwargs)

    patches = Patches()
    try:
        if checkpoint_blocks:
            block_lever.checkpoint_first(patches, model, checkpoint_blocks, blocks)
        if chunked_loss:
            loss.take_in_chunks(patches, roots[0])
        # The trunk too, since Liger replaces the outer forward as training starts.
        trunks = [getattr(root, "base_model", root) for root in roots]
        for module in dict.fromkeys(roots + trunks) if settings else []:
            patches.around(module, in_context)
    except BaseException:
        patches.undo()
        raise
    return Applied(patches, roots[0], settings)
