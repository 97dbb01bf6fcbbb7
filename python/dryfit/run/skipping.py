"""Tells the trainers that count steps that training is over, so that they evaluate and save."""

from __future__ import annotations

from typing import Any

from dryfit.run.pace import pace
from dryfit.run.patches import Function, after_import, around

LIGHTNINGS = ("lightning.pytorch", "pytorch_lightning")


def install() -> None:
    @after_import("transformers.trainer_callback")
    def trainer(module: Any) -> None:
        def end_at(moment: str, event: str) -> None:
            @around(module.DefaultFlowCallback, event)
            def on_end(
                original: Function, flow: Any, args: Any, state: Any, control: Any, **kwargs: Any
            ) -> Any:
                if not control.should_training_stop:
                    pace.lead()
                if pace.is_done and state.global_step < state.max_steps:
                    pace.steer()
                    control.should_training_stop = True
                    control.should_evaluate |= args.eval_strategy == moment
                    control.should_save |= args.save_strategy == moment
                return original(flow, args, state, control, **kwargs)

        end_at("steps", "on_step_end")
        end_at("epoch", "on_epoch_end")

    @after_import(*(f"{package}.loops.training_epoch_loop" for package in LIGHTNINGS))
    def lightning(module: Any) -> None:
        @around(module._TrainingEpochLoop, "on_advance_end")
        def on_advance_end(original: Function, loop: Any, *args: Any) -> Any:
            trainer = loop.trainer
            if not trainer.should_stop:
                pace.lead()
            if pace.is_done and not loop._should_accumulate():
                pace.steer()
                trainer.should_stop = True
                trainer.fit_loop.min_epochs = loop.min_steps = None
                trainer.check_val_every_n_epoch = 1
                for checkpoint in trainer.checkpoint_callbacks:
                    checkpoint._every_n_epochs = 1
            return original(loop, *args)
