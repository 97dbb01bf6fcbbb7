"""Ends training early, so that the script goes on to evaluate and to save."""

from __future__ import annotations

from typing import Any, Callable

import torch

from dryfit.run import channel
from dryfit.run.patches import Function, after_import, around


class EpochCutter:
    """The first epoch ends after the steps that were asked for, and each later one after one."""

    def __init__(self, steps: Callable[[], int]) -> None:
        self._last_served = 0
        self._training_sets: set[int] = set()

        @around(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__")
        def next_batch(original: Function, iterator: Any) -> Any:
            last_step = iterator.__dict__.setdefault(
                "_dryfit_last_step", max(channel.STEPS, steps() + 1)
            )
            self._last_served = id(iterator._dataset)
            if self._last_served in self._training_sets and steps() >= last_step:
                raise StopIteration
            return original(iterator)

        # These two count steps, and would not take a short epoch for the end.
        @after_import("transformers.trainer_callback")
        def trainer(module: Any) -> None:
            @around(module.DefaultFlowCallback, "on_step_end")
            def on_step_end(
                original: Function, flow: Any, args: Any, state: Any, control: Any, **kwargs: Any
            ) -> Any:
                if steps() >= channel.STEPS:
                    control.should_training_stop = True
                    control.should_evaluate = args.eval_strategy == "steps"
                    control.should_save = args.save_strategy == "steps"
                return original(flow, args, state, control, **kwargs)

        @after_import(
            *(
                f"{package}.loops.training_epoch_loop"
                for package in ("lightning.pytorch", "pytorch_lightning")
            )
        )
        def lightning(module: Any) -> None:
            @around(module._TrainingEpochLoop, "on_advance_end")
            def on_advance_end(original: Function, loop: Any, *args: Any) -> Any:
                loop.trainer.should_stop |= steps() >= channel.STEPS
                return original(loop, *args)

    def on_backward(self) -> None:
        self._training_sets.add(self._last_served)
