"""A Trainer callback that stops a doomed job before its first step."""

from __future__ import annotations

import warnings
from typing import Any

from transformers import TrainerCallback

from dryfit import doubts
from dryfit.results import DoesNotFit, Doubt, Plan
from dryfit.trainer import LiveJob, calling_trainer


class FitCheck(TrainerCallback):
    """Raises DoesNotFit, with the report and the best fix, as training begins.

    The model, the arguments, the card and the data are found, and `settings` override them. A job
    that is tight, or that dryfit cannot plan or may have misjudged, goes on with a warning.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        self.plan: Plan | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = calling_trainer()
        job = LiveJob(trainer.model if trainer else kwargs["model"], args)
        try:
            if "gpu" not in self.settings and args.device.type == "cuda":
                job.read_machine()
            if kwargs.get("train_dataloader") is not None:
                job.read_data(kwargs["train_dataloader"])
            if trainer:
                job.read_trainer(trainer)
            else:
                job.doubts.append(Doubt("trainer", "FitCheck was not called by a Trainer."))
            self.plan = job.plan(self.settings)
        except Exception as error:  # a check must not be what breaks a job
            warnings.warn(f"dryfit cannot check this job: {error}", stacklevel=2)
            return
        may_need_less = any(doubt.setting not in doubts.ONLY_ADD for doubt in self.plan.unsure)
        if self.plan.verdict == "oom" and not may_need_less:
            raise DoesNotFit(self.plan)
        if not self.plan.fits:
            warnings.warn(f"dryfit cannot promise that this job fits.\n{self.plan}", stacklevel=2)
