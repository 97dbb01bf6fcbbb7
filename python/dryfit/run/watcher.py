"""Follows the script through its phases, and stops it when it would train one step too many."""

from __future__ import annotations

import atexit
import os
import threading
from collections import Counter
from typing import Any, NoReturn

import torch
from torch.optim import optimizer as optimizers

from dryfit import values
from dryfit.run import batches, channel, host, saving
from dryfit.run.census import Census
from dryfit.run.journal import Journal
from dryfit.run.patches import Function, around
from dryfit.run.skipping import EpochCutter

MOST_PASSES_IN_A_STEP = 4096
MOST_STEPS_SKIPPING_AHEAD = 30
LATER_PHASES = {"evaluation", "saving"}
MAKE_NOTHING = {"__get__", "__set__", "size", "dim", "numel", "stride", "backward", "grad"}


class Watcher(values.TruthfulValues):
    def __init__(self) -> None:
        super().__init__()
        self.journal = Journal()
        self.census = Census(self.journal)
        self.steps = 0
        self.reached: set[str] = set()
        self.vocabulary = 0
        self.batch_shapes: dict[str, set[tuple[int, ...]]] = {"tokens": set(), "inputs": set()}
        self._depth = 0  # of modules and backward passes
        self._passes = 0  # backward
        self._passes_at_step: dict[int, int] = {}  # by optimizer
        self._steps_by_optimizer: Counter[int] = Counter()
        self._trained: dict[int, bool] = {}  # a model's `training`, when it last recorded a graph
        self._embedded = False
        self._cutter = EpochCutter(lambda: self.steps) if channel.SKIP_AHEAD else None

    def call(self, name: str, func: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in MAKE_NOTHING:
            return func(*args, **kwargs)
        skipped = host.skip(name, func, args, kwargs)
        if skipped is not host.NOT_SKIPPED:
            self.journal.account(name)
            return skipped
        journal = self.journal
        journal.account()
        before = journal.allocations.value
        result = super().call(name, func, args, kwargs)
        if journal.allocations.value != before:
            with torch._C.DisableTorchFunction():
                weights = [x.numel() for x in args if isinstance(x, torch.nn.Parameter)]
                journal.account(name, max(weights, default=0))
                for output in values.tensors_in(result):
                    journal.label(output)
                if name == "embedding":
                    self._see_tokens(*args[:2])
        return result

    def _see_tokens(self, ids: torch.Tensor, table: torch.Tensor) -> None:
        self.vocabulary = max(self.vocabulary, table.size(0))
        if not self._embedded and ids.dim() == 2 and self.journal.phase == "forward":
            self.batch_shapes["tokens"].add(tuple(ids.shape))
        self._embedded = True

    def enter(self, phase: str) -> None:
        self.journal.account()
        self.journal.phase = phase
        self.journal.step = self.steps + (phase not in LATER_PHASES)
        if phase == "evaluation":
            self._reach(phase)

    def _reach(self, phase: str) -> None:
        # What comes before the first step lacks the optimizer's state, and does not count.
        if phase not in self.reached and self.steps > 0:
            channel.progress(phase)
            self.reached.add(phase)

    def _stop_if_done(self) -> None:
        covered = self.reached == LATER_PHASES
        extra = MOST_STEPS_SKIPPING_AHEAD if channel.SKIP_AHEAD and not covered else 0
        idle = self._passes - max(self._passes_at_step.values(), default=0)
        if self.steps >= channel.STEPS + extra or idle >= MOST_PASSES_IN_A_STEP:
            self._stop()

    def _stop(self) -> NoReturn:
        self.write()
        channel.stop()

    def _begin_forward(self, model: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        inputs = list(values.tensors_in((args, kwargs)))
        weight = next(model.parameters(), None)
        if weight is None or not any(x.is_cuda for x in (weight, *inputs)):
            return  # a loss, a metric or a transform
        trained = self._trained.get(id(model))
        if torch.is_grad_enabled() and trained in (None, model.training):
            if trained is not None:
                self._stop_if_done()
            self._trained[id(model)] = model.training
            self.census.count(model)
            self.enter("forward")
        elif self._trained and not self.census.is_trained(weight):
            # A reference model serves whatever is going on.
            self.enter("evaluation" if self.journal.phase == "evaluation" else "forward")
        else:
            self.enter("forward" if model.training else "evaluation")
        self.census.meet(model)
        self.journal.bound_history()
        self._embedded = False
        if channel.MAX_LENGTH:
            batches.lengthen(kwargs, channel.MAX_LENGTH)
        if inputs and self.journal.phase == "forward" and not inputs[0].requires_grad:
            self.batch_shapes["inputs"].add(tuple(inputs[0].shape))
        for tensor in inputs:
            if not tensor.requires_grad and self.journal.phase == "forward":
                self.journal.label(tensor, "input")

    def run_module(
        self, original: Function, module: torch.nn.Module, /, *args: Any, **kwargs: Any
    ) -> Any:
        journal = self.journal
        if threading.current_thread() is not threading.main_thread() and self._depth == 0:
            return original(module, *args, **kwargs)
        if self._depth == 0:
            self._begin_forward(module, args, kwargs)
        journal.account()
        outer, journal.module = journal.module, self.census.names.get(id(module), journal.module)
        self._depth += 1
        try:
            return original(module, *args, **kwargs)
        finally:
            self._depth -= 1
            journal.account()
            journal.module = outer

    def run_backward(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        if self._depth > 0:
            return original(*args, **kwargs)
        self._stop_if_done()
        self._passes += 1
        if self._cutter:
            self._cutter.on_backward()
        self.enter("backward")
        self._depth += 1
        try:
            return original(*args, **kwargs)
        finally:
            self._depth -= 1
            self.enter("optimizer")
            with torch._C.DisableTorchFunction():
                self.census.label_gradients()

    def after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        with torch._C.DisableTorchFunction():
            self.census.label_state(optimizer)
        # ZeRO steps once for each group, and a GAN has two optimizers.
        if self._passes_at_step.get(id(optimizer), 0) == self._passes:
            return
        self._passes_at_step[id(optimizer)] = self._passes
        self._steps_by_optimizer[id(optimizer)] += 1
        if self._steps_by_optimizer[id(optimizer)] > self.steps:
            self.steps += 1
            channel.progress(f"step {self.steps} of {max(self.steps, channel.STEPS)}")

    def on_state_dict(self) -> None:
        if self.steps > 0 and self._depth == 0:
            self.enter("saving")

    def on_save(self) -> None:
        self.on_state_dict()
        self._reach("saving")

    def write(self) -> None:
        self.journal.write(
            {
                "steps": self.steps,
                "reached": sorted(self.reached),
                "vocabulary": self.vocabulary,
                "token_batches": sorted(self.batch_shapes["tokens"]),
                "input_batches": sorted(self.batch_shapes["inputs"]),
                "parameters": [self.census.total, self.census.trainable],
                "routed": self.routed,
                "guessed_a_shape": self.guessed_a_shape,
                "torch": torch.__version__,
            }
        )


def start() -> None:
    watcher = Watcher()
    values.install(watcher)
    saving.install(watcher.on_save)
    atexit.register(watcher.write)
    torch.cuda._lazy_call(watcher.journal.start_history)
    # NVML would number the devices as the real machine does.
    torch.cuda._device_count_nvml = lambda: -1
    around(torch.nn.Module, "_call_impl")(watcher.run_module)
    around(torch.autograd, "_engine_run_backward")(watcher.run_backward)
    optimizers.register_optimizer_step_post_hook(watcher.after_step)

    @around(torch.nn.Module, "state_dict")
    def state_dict(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        watcher.on_state_dict()
        return original(*args, **kwargs)

    @around(os, "_exit")  # how multiprocessing's children end
    def exit_now(original: Function, status: int) -> None:
        watcher.write()
        original(status)

    @around(threading.Thread, "_bootstrap_inner")
    def run_thread(original: Function, thread: threading.Thread) -> None:
        with watcher:
            original(thread)

    if channel.MAX_LENGTH:

        @around(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__")
        def next_batch(original: Function, iterator: Any) -> Any:
            batch = original(iterator)
            batches.lengthen(batch, channel.MAX_LENGTH)
            return batch
