"""A causal language model's loss, a few hundred tokens at a time."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from dryfit.levers.patching import Patches

TOKENS = 512  # as in src/training/losses.cpp
IGNORED = -100


def adjusted(logits: torch.Tensor, config: Any) -> torch.Tensor:
    """What Granite, Cohere and Gemma do to the head's result."""
    if getattr(config, "logits_scaling", None):
        logits = logits / config.logits_scaling
    if getattr(config, "logit_scale", None):
        logits = logits * config.logit_scale
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = torch.tanh(logits / cap) * cap
    return logits


def run_up_to_head(model: Any, forward: Any, arguments: inspect.BoundArguments) -> tuple[Any, Any]:
    """The output and the head's input. The head sees one token, which checks `adjusted`."""
    seen: dict[str, torch.Tensor] = {}

    def shorten(_head: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        seen["hidden"] = inputs[0]
        return inputs[0][:, -1:].detach()

    def note(_head: torch.nn.Module, _inputs: Any, logits: torch.Tensor) -> torch.Tensor:
        return seen.setdefault("logits", logits.detach().clone()).clone()

    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(shorten), head.register_forward_hook(note):
        output = forward(*arguments.args, **arguments.kwargs)
    if "hidden" not in seen or not hasattr(output, "logits"):
        raise ValueError("chunked_loss needs a model that calls its head and returns a dict.")
    expected = adjusted(seen["logits"], model.config).float()
    if (output.logits - expected).abs().max() > 0.01 * expected.abs().max():
        raise ValueError(f"{type(model).__name__} changes its logits. Leave chunked_loss out.")
    return output, seen["hidden"]


def summed_loss(model: Any, hidden: torch.Tensor, targets: torch.Tensor) -> Any:
    head = model.get_output_embeddings()

    def loss_of(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        logits = adjusted(head(rows), model.config).float()
        return functional.cross_entropy(logits, wanted.to(logits.device), reduction="sum")

    rows, targets = hidden.flatten(0, -2), targets.flatten()
    chunks = (slice(start, start + TOKENS) for start in range(0, len(rows), TOKENS))
    return sum(checkpoint(loss_of, rows[c], targets[c], use_reentrant=False) for c in chunks)


def forward_in_chunks(model: Any, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    arguments = inspect.signature(forward).bind(*args, **kwargs)
    labels = arguments.arguments.get("labels")
    if labels is None or not model.training:
        return forward(*args, **kwargs)
    arguments.arguments["labels"] = None
    output, hidden = run_up_to_head(model, forward, arguments)

    targets = kwargs.get("shift_labels")
    if targets is None:
        targets = functional.pad(labels[..., 1:], (0, 1), value=IGNORED)
    # With accumulation, the Trainer counts the labels of the whole step.
    count = kwargs.get("num_items_in_batch")
    loss = summed_loss(model, hidden, targets)
    loss = loss / torch.as_tensor((targets != IGNORED).sum() if count is None else count).to(
        loss.device
    )
    if getattr(output, "aux_loss", None) is not None:
        loss = loss + model.config.router_aux_loss_coef * output.aux_loss.to(loss.device)
    return type(output)(loss=loss, **{k: v for k, v in output.items() if k != "logits"})


def take_in_chunks(patches: Patches, model: Any) -> None:
    name = type(model).__name__
    causal = name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"))
    if not causal or model.config.is_encoder_decoder:
        raise ValueError(f"chunked_loss is for Transformers' causal language models, not {name}.")
    patches.around(model, forward_in_chunks)
