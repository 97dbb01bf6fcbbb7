"""A Trainer callback that stops a doomed job before its first step."""

from __future__ import annotations

import os
import warnings
from typing import Any

import torch
from transformers import TrainerCallback

from dryfit import planning
from dryfit.results import DoesNotFit, Plan

MOST_SAMPLES = 10_000


def is_known(card: str) -> bool:
    try:
        planning.plan("gpt2", gpu=card, max_length=2, suggest_fix=False)
    except ValueError:
        return False
    return True


def settings_of_machine(args: Any) -> dict[str, Any]:
    if not torch.cuda.is_available():
        return {}
    card = torch.cuda.get_device_properties(args.device)
    variables = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
    return {
        "gpu": card.name if is_known(card.name) else f"{round(card.total_memory / 2**30)}GB",
        "num_processes": args.world_size,
        "alloc_conf": next(filter(None, map(os.environ.get, variables)), None),
    }


def settings_of_data(model: Any, loader: Any) -> dict[str, Any]:
    """The longest of the samples, or of evenly spaced ones among many."""
    data = getattr(loader, "dataset", None)
    if data is None or not hasattr(data, "__len__"):
        return {}
    tokens, targets = set(), set()
    for place in range(0, len(data), len(data) // MOST_SAMPLES + 1):
        sample = data[place]
        if not hasattr(sample, "keys") or "input_ids" not in sample:
            return {}
        tokens.add(len(sample["input_ids"]))
        if model.config.is_encoder_decoder:
            targets.add(len(sample["labels"]))
    return {
        "max_length": max(tokens, default=None),
        "max_target_length": max(targets, default=None),
        "padded": False if len(tokens) == 1 and all(sample.get("attention_mask", [1])) else None,
    }


class FitCheck(TrainerCallback):
    """Raises DoesNotFit, with the report and the best fix, as training begins.

    The model, the arguments, the card and the longest sample are found, and `settings` override
    them. A job that is tight, or that dryfit cannot plan, goes on with a warning.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        self.plan: Plan | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model = kwargs["model"]
        found = {} if "gpu" in self.settings else settings_of_machine(args)
        if "max_length" not in self.settings:
            found |= settings_of_data(model, kwargs.get("train_dataloader"))
        try:
            self.plan = planning.plan(model, args, **found | self.settings)
        except ValueError as error:
            warnings.warn(f"dryfit cannot check this job: {error}", stacklevel=2)
            return
        guessed = any(entry.setting == "max_length" for entry in self.plan.assumptions)
        if self.plan.verdict == "oom" and not guessed:
            raise DoesNotFit(self.plan)
        if not self.plan.fits:
            warnings.warn(f"dryfit cannot promise that this job fits.\n{self.plan}", stacklevel=2)
