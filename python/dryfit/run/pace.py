"""How far the script has trained, and when that is far enough. It needs no PyTorch."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from dryfit.run import channel

# A loop that nothing here can end is given so many more steps, and is then stopped.
MOST_STEPS_UNSTEERED = 30
MOST_STEPS_ADDED = 300
MOST_PASSES_IN_A_STEP = 4096


class Pace:
    def __init__(self) -> None:
        self.steps = 0
        self.updates = 0  # steps of any optimizer; a GAN has two in a step
        self.passes = 0  # backward
        self.forwards = 0
        self.depth = 0  # of modules and backward passes
        self.batches = 0  # that DataLoaders have been asked for
        self.updates_at_round = 0  # when one of the script's loops last went round
        self.thread = 0  # that trains
        self.target = channel.STEPS
        self.is_steered = False  # some loop has been ended or shortened
        self.tried_longest = False
        self.lengths_vary = False  # in the data, whether or not in the batches that were run
        self._led_at: int | None = None  # the step at which a loop that can be ended was last seen
        self._passes_at_update = 0
        # By optimizer: its steps, and the backward passes before the last of them.
        self._counts: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._in_this_step: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_state = False

    @property
    def is_done(self) -> bool:
        """A later stage's optimizer takes two steps too, since only the second finds its state."""
        return self.steps >= self.target and (self._has_state or self.target == 1)

    def is_stuck(self, has_reached_all: bool) -> bool:
        """In a loop that nothing here can end, such as a library's own."""
        extra = 0 if has_reached_all and self._led_at is None else MOST_STEPS_UNSTEERED
        idle = self.passes - self._passes_at_update
        is_late = self.steps >= max(self.target, self._led_at or 0) + extra
        if idle >= MOST_PASSES_IN_A_STEP or self.steps >= channel.STEPS + MOST_STEPS_ADDED:
            channel.note("unreached", "training")
            return True
        return is_late

    def need(self, steps: int) -> None:
        self.target = max(self.target, self.steps + steps)

    def steer(self) -> None:
        """The script is about to do what it would not have done by itself."""
        channel.note("steered")
        self.is_steered = True

    def lead(self) -> None:
        self._led_at = self.steps

    def count_update(self, optimizer: Any) -> bool:
        """Whether this begins a new step."""
        count, passes = self._counts.get(optimizer, (0, 0))
        if passes == self.passes:
            return False  # ZeRO steps once for each group
        self._counts[optimizer] = count + 1, self.passes
        self._passes_at_update = self.passes
        self._has_state = count > 0
        self.updates += 1
        self.thread = threading.get_ident()
        is_new = not self._in_this_step or optimizer in self._in_this_step
        if is_new:
            self.steps += 1
            self._in_this_step.clear()
        self._in_this_step.add(optimizer)
        return is_new


pace = Pace()
