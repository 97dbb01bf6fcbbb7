"""Checkpoints a block so that its second run finds what the first one found, and leaves no trace.

torch.utils.checkpoint rewinds PyTorch's generators and autocast. This adds the rest of what a block
may read and change: a cache or a dict among its arguments, its buffers and attributes, and Python's
and NumPy's generators. What was overwritten and cannot be had back is refused.
"""

from __future__ import annotations

import contextlib
import copy
import random
import sys
from collections import UserDict
from collections.abc import Iterable
from typing import Any, Callable

import torch
from torch.utils.checkpoint import checkpoint

LARGEST_COPIED = 1 << 20  # bytes. Statistics are smaller, and quantised weights are not copied.
PLAIN = (bool, int, float, str, type(None))

Entry = tuple[dict[str, Any], str, Any]  # a module's attributes or buffers, a name and its value


class Unchanged:
    """Tensors that a second run needs as they are now."""

    def __init__(self, tensors: Iterable[torch.Tensor] = ()) -> None:
        self._versions: list[tuple[torch.Tensor, int]] = []
        for tensor in tensors:
            self.add(tensor)

    def add(self, tensor: torch.Tensor) -> None:
        if not tensor.is_inference():
            self._versions.append((tensor, tensor._version))

    def check(self, block: torch.nn.Module) -> None:
        if any(tensor._version != version for tensor, version in self._versions):
            raise ValueError(
                f"checkpoint_blocks cannot run {type(block).__name__} again: an input, a cache or "
                "a large buffer of it was overwritten in place. If you pass use_cache=True, do "
                "not; otherwise leave checkpoint_blocks out."
            )


def copy_around_tensors(value: Any, shared: Unchanged, in_cache: bool = False) -> Any:
    """Copies containers and Transformers' caches. The tensors in them are shared."""
    if isinstance(value, torch.Tensor):
        shared.add(value)
        return value
    if type(value) in (list, tuple):
        return type(value)(copy_around_tensors(item, shared, in_cache) for item in value)
    if isinstance(value, (dict, UserDict)):
        copied = copy.copy(value)
        for key, item in value.items():
            copied[key] = copy_around_tensors(item, shared, in_cache)
        return copied
    is_cache = hasattr(value, "get_seq_length") or (in_cache and hasattr(value, "__dict__"))
    if not is_cache or callable(value):
        return value
    copied = copy.copy(value)
    vars(copied).update(copy_around_tensors(vars(value), shared, in_cache=True))
    return copied


class State:
    """A block's buffers and plain attributes, and the generators that it may draw from."""

    def __init__(self, block: torch.nn.Module) -> None:
        self.entries: list[Entry] = []
        numpy = sys.modules.get("numpy.random")
        self._generators: list[tuple[Callable[[Any], Any], Any]] = [
            (random.setstate, random.getstate()),
            *([(numpy.set_state, numpy.get_state())] if numpy else []),
        ]
        for module in block.modules():
            self.entries += [(module._buffers, *entry) for entry in module._buffers.items()]
            # ZeRO-3 counts the runs of a module in its attributes.
            names = ["training"] if hasattr(module, "ds_id") else vars(module)
            for name in names:
                self._note(vars(module), name)

    def _note(self, attributes: dict[str, Any], name: str) -> None:
        value = attributes[name]
        # PEFT lists the active adapters' names.
        names = type(value) is list and all(isinstance(item, str) for item in value)
        # FSDP1's weights are views, whose memory comes and goes.
        owned = isinstance(value, torch.Tensor) and value._base is None
        if isinstance(value, PLAIN) or names or owned:
            self.entries.append((attributes, name, value))
        elif isinstance(value, torch.Generator):
            self._generators.append((value.set_state, value.get_state()))

    def with_own_tensors(self, shared: Unchanged) -> State:
        """Small tensors are copied, since a batch norm's kernel updates them unnoticed."""

        def own(value: Any) -> Any:
            if not isinstance(value, torch.Tensor) or value.requires_grad:
                return value
            if value.numel() * value.element_size() < LARGEST_COPIED:
                return value.clone()
            shared.add(value)
            return value

        state = copy.copy(self)
        state.entries = [(holder, name, own(value)) for holder, name, value in self.entries]
        return state

    def restore(self) -> None:
        for holder, name, value in self.entries:
            holder[name] = value
        for set_state, state in self._generators:
            set_state(state)


class Replay:
    """One call of a block. Each backward pass enters it, and runs it again."""

    def __init__(
        self, block: torch.nn.Module, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """The tensors among `args` are left out, since autograd keeps them or offloads them."""
        self._block, self._forward, self._shared = block, forward, Unchanged()
        self._places = [i for i, value in enumerate(args) if isinstance(value, torch.Tensor)]
        others = [None if isinstance(value, torch.Tensor) else value for value in args]
        self._start = State(block).with_own_tensors(self._shared)
        self._arguments = copy_around_tensors((others, kwargs), self._shared)
        self._next = [(others, kwargs)]  # the first run fills the caller's own cache
        self._outer: list[State] = []

    def run(self, *tensors: torch.Tensor) -> Any:
        args, kwargs = self._next.pop()
        for place, tensor in zip(self._places, tensors):
            args[place] = tensor
        return self._forward(*args, **kwargs)

    def __enter__(self) -> None:
        self._shared.check(self._block)
        outer = State(self._block)
        # What has since become a value of another kind must come back too.
        outer.entries += [(held, name, held.get(name)) for held, name, _ in self._start.entries]
        self._outer.append(outer)
        self._next.append(copy_around_tensors(self._arguments, Unchanged()))
        self._start.with_own_tensors(Unchanged()).restore()

    def __exit__(self, *_: object) -> None:
        self._outer.pop().restore()


@torch.compiler.disable  # type: ignore[untyped-decorator]  # it cannot trace the rewinding
def run_checkpointed(block: torch.nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    replay = Replay(block, forward, args, kwargs)
    tensors = [value for value in args if isinstance(value, torch.Tensor)]
    inputs = Unchanged(tensors)
    output = checkpoint(
        replay.run,
        *tensors,
        use_reentrant=False,
        context_fn=lambda: (contextlib.nullcontext(), replay),
    )
    inputs.check(block)  # from here on, autograd does
    return output
