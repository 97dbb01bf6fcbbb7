"""Runs a causal language model with a stand-in for its logits, which takes the loss in chunks."""

from __future__ import annotations

import inspect
import warnings
from collections import OrderedDict
from typing import Any

import torch
from torch.utils.checkpoint import get_device_states

from dryfit.levers.logits import Logits, as_now, refuse
from dryfit.levers.patching import Patches

CAUSAL = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def random_state(tensor: torch.Tensor) -> list[bytes]:
    return [bytes(s.tolist()) for s in (torch.get_rng_state(), *get_device_states(tensor)[1])]


class DeferredHead:
    """Within a `with` block, the head returns `Logits`."""

    def __init__(self, head: torch.nn.Module) -> None:
        if any(getattr(module, hooks, None) for module in head.modules() for hooks in HOOKS):
            refuse("its head has hooks, which would see each chunk")
        self._head, self._patches = head, Patches()
        self._passing = self.called = False

    def __enter__(self) -> DeferredHead:
        self._patches.around(self._head, self._defer)
        return self

    def __exit__(self, *_: object) -> None:
        self._patches.undo()

    def _run(self, rows: torch.Tensor) -> Any:
        self._passing = True
        try:
            return self._head(rows)
        finally:
            self._passing = False

    def _defer(self, _head: torch.nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._passing or kwargs or len(args) != 1:
            return forward(*args, **kwargs)
        hidden, self.called = args[0], True
        before = random_state(hidden)
        # One token shows what the head returns.
        sample = forward(hidden[..., -1:, :].detach())
        if random_state(hidden) != before:
            refuse("its head has dropout, as a LoRA adapter on it may, and chunks would draw anew")
        learns = torch.is_grad_enabled() and (hidden.requires_grad or sample.requires_grad)
        no_rows = sample.new_empty(0, sample.size(-1), requires_grad=learns)
        return Logits.of(hidden, (as_now(self._run, hidden.device),), no_rows)


def without_logits(output: Any) -> Any:
    """Wrappers such as Accelerate's would convert or gather them."""
    if type(output) is tuple:
        return tuple(None if isinstance(item, Logits) else item for item in output)
    if isinstance(output, dict):
        for key in [key for key, item in output.items() if isinstance(item, Logits)]:
            output[key] = None
            if isinstance(output, OrderedDict):  # a ModelOutput, which lists no None
                OrderedDict.__delitem__(output, key)
    return output


def forward_in_chunks(model: Any, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not model.training:
        return forward(*args, **kwargs)
    if (inspect.signature(forward).bind(*args, **kwargs).arguments | kwargs).get("labels") is None:
        if torch.is_grad_enabled():
            warnings.warn("chunked_loss saves nothing: the model got no labels.", stacklevel=1)
        return forward(*args, **kwargs)
    with DeferredHead(model.get_output_embeddings()) as head:
        output = forward(*args, **kwargs)
    if not head.called:
        refuse(f"{type(model).__name__} does not call its head")
    return without_logits(output)


def take_in_chunks(patches: Patches, model: Any) -> None:
    causal = any(kind.__name__.endswith(CAUSAL) for kind in type(model).__mro__)
    if not causal or model.config.is_encoder_decoder or model.get_output_embeddings() is None:
        raise ValueError(
            f"chunked_loss is for Transformers' causal language models, not {type(model).__name__}."
        )
    patches.around(model, forward_in_chunks)
