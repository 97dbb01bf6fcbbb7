"""Skips the middle of one call of Transformers' `generate`.

A round of decoding allocates what the last one did, only a little larger. So a few rounds are run
at each end, the cache is taken from one end to the other, and src/run/skipped_rounds.h puts the
rounds between them back into the record. Where the loop keeps something from each round (scores,
beams, a streamer, the script's own criteria), it still goes round, and only the model is skipped.

A round here ends with the model's forward pass, at `_update_model_kwargs_for_generation`.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from dryfit.run import channel, kv_cache
from dryfit.run.patches import Function
from dryfit.run.tokens import config_numbers

ROUNDS_AFTER = 3  # the one that finds the longer cache, the pattern for those skipped, and one more
FEWEST_SKIPPED = 4
CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# Lengths at which a model may change its ways: a window fills, or Phi-3 drops its cache.
TURNING_POINTS = re.compile("window|chunk|position|topk")
BOOKKEEPING = 256  # bytes that ids, masks and positions may add to a row, for each token

allocations = ctypes.c_int64.in_dll(ctypes.CDLL(None), "dryfit_allocations")


class Round(NamedTuple):
    allocations: int  # made by its end
    sizes: kv_cache.Sizes
    other_bytes: int  # in use, besides the cache and the logits


def _bytes_in_use() -> int:
    cards = map(torch.cuda.memory_stats_as_nested_dict, range(torch.cuda.device_count()))
    return sum(stats["requested_bytes"]["all"]["current"] for stats in cards)


@contextlib.contextmanager
def _overridden(model: Any, name: str, replacement: Function) -> Iterator[None]:
    own = vars(model)
    earlier = {name: own[name]} if name in own else {}
    own[name] = replacement
    try:
        yield
    finally:
        del own[name]
        own.update(earlier)


class Decoding:
    def __init__(self, model: Any, token: int, length: int, limit: int, keeps_going: bool) -> None:
        self._model = model
        self._token = token
        self._length = length - 1  # of the ids that the last forward pass saw
        self._limit = limit
        self._keeps_going = keeps_going
        numbers = config_numbers(model.config.to_dict())
        self._turns = {number for key, number in numbers if TURNING_POINTS.search(key)}
        self._rounds: deque[Round] = deque(maxlen=3)
        self._ids: Function = lambda: None
        self._steps: kv_cache.Sizes = {}
        self._skipped = 0  # rounds, until they are noted
        self._bounds: list[int] = []
        self._idle = 0  # rounds for which the model is still to be skipped
        self._idling = contextlib.ExitStack()
        self._skipped_call: tuple[dict[str, Any], str] | None = None  # inputs, and cache's name

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        model = self._model
        update = model._update_model_kwargs_for_generation
        get_compiled = getattr(model, "get_compiled_call", None)

        def end_round(outputs: Any, *args: Any, **options: Any) -> Any:
            return self._end_round(
                outputs, lambda kwargs: update(outputs, kwargs, **options), *args
            )

        def get_compiled_call(*args: Any) -> Function:
            compiled = get_compiled(*args)  # type: ignore[misc]
            return lambda **inputs: (model if self._idle else compiled)(**inputs)

        with (
            _overridden(model, "_update_model_kwargs_for_generation", end_round),
            _overridden(model, "get_compiled_call", get_compiled_call),
            self._idling,
        ):
            yield

    def see_stops(self, stops: torch.Tensor) -> None:
        """If the script's own criterion ends the loop early, its last pass is run after all."""
        if self._skipped_call is None or not all(stops.tolist()):
            return
        inputs, name = self._skipped_call
        self._skipped -= self._idle + 1
        self._stop_idling()
        self._advance_cache(inputs, name)
        self._mark()
        self._model(**inputs)
        self._mark()

    def see_ids(self, ids: torch.Tensor) -> None:
        ids[:, -1].fill_(self._token)
        self._ids = weakref.ref(ids)

    def _end_round(self, outputs: Any, update: Function, kwargs: dict[str, Any]) -> Any:
        self._length += 1
        name = next((name for name in CACHE_NAMES if outputs.get(name) is not None), "")
        if self._idle:
            kwargs = update(kwargs)
            self._idle -= 1
            if not self._idle:
                self._stop_idling()
                self._advance_cache(kwargs, name)
            return kwargs
        self._observe(outputs.get(name), outputs.logits)
        kwargs = update(kwargs)
        is_handed_on = not name or kwargs.get(name) is outputs[name]
        skipped = self._rounds_to_skip(outputs.logits) if is_handed_on and not self._bounds else 0
        if skipped < FEWEST_SKIPPED:
            return kwargs
        self._skipped = skipped
        self._bounds = [self._rounds[1].allocations, self._rounds[2].allocations]
        self._rounds.clear()
        if self._keeps_going:
            self._begin_idling(outputs, name)
            return kwargs
        for _ in range(skipped):
            kwargs = update(kwargs)
        self._advance_cache(kwargs, name)
        self._length += skipped
        ids = self._ids()  # the loop's own variable, so it is changed in place
        ids.set_(torch.cat([ids, ids[:, -1:].expand(-1, skipped)], dim=1))
        return kwargs

    def _mark(self) -> None:
        if self._bounds:
            self._bounds.append(allocations.value)
        if len(self._bounds) == 4:
            numbers = " ".join(map(str, [self._skipped, *self._bounds]))
            channel.note(f"skipped-rounds-{os.getpid()}", numbers)
            self._bounds = []

    def _observe(self, cache: Any, logits: torch.Tensor) -> None:
        self._mark()
        if kv_cache.is_steady(cache):
            sizes, cached = kv_cache.measure(cache)
            other_bytes = _bytes_in_use() - cached - logits.nbytes
            self._rounds.append(Round(allocations.value, sizes, other_bytes))
        else:
            self._rounds.clear()

    def _rounds_to_skip(self, logits: torch.Tensor) -> int:
        if len(self._rounds) < 3:
            return 0
        first, second, third = self._rounds
        steps = kv_cache.growth(second.sizes, third.sizes)
        if steps is None or steps != kv_cache.growth(first.sizes, second.sizes):
            return 0
        # Anything else that grows, such as a cache that the model keeps to itself, would be missed.
        unexplained = third.other_bytes - second.other_bytes
        if self._keeps_going and unexplained > 0:
            unexplained %= 4 * len(logits) * logits.size(-1)  # scores, in fp32
        if abs(unexplained) > BOOKKEEPING * len(logits):
            return 0
        self._steps = steps
        lengths = {
            self._length,
            *(third.sizes[path][step.index(1)] for path, step in steps.items()),
        }
        # The rounds that stand for the rest must all be well to one side of a turning point.
        ahead = [turn - 1 - n for turn in self._turns for n in lengths if n <= turn + ROUNDS_AFTER]
        return min([self._limit - self._length, *ahead]) - 1 - ROUNDS_AFTER

    def _advance_cache(self, kwargs: dict[str, Any], name: str) -> None:
        if name:
            kwargs[name] = kv_cache.advance(kwargs[name], self._steps, self._skipped)

    def _stop_idling(self) -> None:
        self._idling.close()
        self._idle, self._skipped_call = 0, None

    def _begin_idling(self, outputs: Any, name: str) -> None:
        kind, fields = type(outputs), {k: v for k, v in outputs.items() if k != name}

        def same_again(**inputs: Any) -> Any:
            self._skipped_call = inputs, name
            return kind(**fields, **({name: inputs[name]} if name else {}))

        self._idle = self._skipped
        self._idling.enter_context(_overridden(self._model, "_compiled_call_impl", same_again))
