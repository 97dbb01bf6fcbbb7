"""Runs a type's classes again and again, each time taking one more way that is not recorded yet."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from dryfit.record import calls, configs, derivation, entries, images, modules, paths, regions
from dryfit.record.entries import Entry
from dryfit.record.scope import Again, Current, Run, Scope, Unrecordable, literal

ACTIVATIONS = ["silu", "gelu", "gelu_pytorch_tanh", "gelu_new", "relu", "swish"]
# Values that a text may have though the code compares it with none of them.
CANDIDATES = {
    r"\.rope_type$": ["default", "linear"],
    r"^job\.attention$": ["eager", "sdpa", "flash_attention_2"],
    r"layer_types\[i\]$": ["full_attention"],
    r"(_act|activation|_function|_fn)$": ACTIVATIONS,
}
MOST_OPERATORS = 200_000  # work is counted, not timed, so that every machine writes the same
KERNELS = "truth job.hybrid_kernels"
OF_A_JOB = re.compile(r"job\.|\bn\d+\b|num_labels")
NOT_FORCED = re.compile(
    r"is_(list|bool)\(|\.model_type$|output_router_logits|none\(.*(eps|problem_type)"
)


@dataclass
class Start:
    """What a run starts from."""

    entry: Entry
    config: Any
    rounds: dict[int, list[int]]
    forced: dict[Hashable, Any] = field(default_factory=dict)
    processor: str = ""  # of the batch's images, if it has any


@dataclass
class Unit:
    traits: list[str]
    constructor: paths.Path = field(default_factory=list)
    functions: dict[tuple[int, str], paths.Path] = field(default_factory=dict)


class Exploration:
    def __init__(self, seeds: list[Any], classes: list[Entry], *, any_config: bool) -> None:
        self.seeds, self.entries = seeds, classes
        self.any_config = any_config  # or else only the ways that a job can take with the seeds
        kinds: set[type] = {type(part) for seed in seeds for _, part in configs.with_parts(seed)}
        self.derived = {kind: set(derivation.properties(kind)) for kind in kinds}
        self.unrolled: set[str] = set()
        self.unrolled_for_images: set[str] = set()
        self.unrolled_in_towers: set[str] = set()
        self.read_masks: set[str] = set()
        self.files: set[str] = set()  # of the modules' classes
        self.forget()

    def forget(self) -> None:
        self.units: dict[str, Unit] = {}
        self.numbers: dict[str, dict[str, int]] = {}
        self.options: dict[Hashable, dict[str, Any]] = {}
        self.branches: list[tuple[paths.Branch, Start]] = []
        self.failures: list[Exception] = []
        self.conflicts: list[str] = []
        self.runs = 0
        self.operators = 0  # of the runs that took other ways
        for entry in self.entries:
            entry.facts.clear()

    def number(self, kind: str, text: str) -> int:
        numbers = self.numbers.setdefault(kind, {})
        return numbers.setdefault(text, len(numbers))

    def merge(self, scope: Scope, start: Start) -> None:
        if scope.unit not in self.units:
            self.units[scope.unit] = Unit(modules.traits(scope.module))
            self.files.add(type(scope.module).__module__)
            regions.replace_helpers(type(scope.module))
        unit = self.units[scope.unit]
        path = unit.constructor
        if scope.signature is not None:
            path = unit.functions.setdefault((scope.signature, scope.header), [])
        try:
            paths.merge(path, scope.trace, lambda branch: self.branches.append((branch, start)))
        except paths.Conflict as conflict:
            if conflict.loop and not start.forced:
                raise scope.run.unroll(conflict.loop) from None
            if not start.forced:
                raise Unrecordable(f"in {scope.unit}, {conflict}") from None
            self.conflicts.append(f"in {scope.unit} under {start.forced}, {conflict}")

    def run(self, start: Start) -> None:
        self.runs += 1
        # A loop is spelled out for the seeds' sake alone.
        unrolled = set(self.unrolled) if start.forced else self.unrolled
        if start.processor:
            unrolled = self.unrolled | self.unrolled_for_images
        run = Run(
            start.forced,
            lambda scope: self.merge(scope, start),
            self.number,
            self.options,
            unrolled,
            start.rounds,
            self.read_masks,
            self.unrolled_in_towers if start.processor else set(),
        )
        run.depths = configs.depths(start.config)
        run.attention = "sdpa" if start.entry.cls._supports_sdpa else "eager"
        outermost = Scope(run, "")
        run.scopes.append(outermost)
        config = configs.traced(start.config, self.derived)
        Current.run = run
        try:
            model = regions.build(start.entry.cls, config)
            for count, indices in run.found.items() if not start.forced else ():
                start.rounds.setdefault(count, sorted(indices))
            outermost.signature, outermost.module = 0, model
            inputs = entries.inputs(start.entry)
            forward = model.forward
            if start.processor:
                forward = images.add_to(inputs, model, start.config, start.processor)
            call = calls.invoke(model, forward, (), inputs, "forward")
        finally:
            Current.run = None
            self.operators += run.operators * bool(start.forced)
            torch.set_grad_enabled(True)
        if start.processor:
            shown = {"processor": start.processor, "signature": call.signature}
            start.entry.facts.setdefault("images", shown | {"inputs": list(inputs)[3:]})
        elif not start.forced:
            entries.note(start.entry, model, modules.made(model).unit, call)
            start.entry.facts["inner_cache"] = (run.cache_config or config) is not config

    def may_be_none(self, key: str) -> bool:
        """Many keys are declared as optional, though the model never asks."""
        asks = re.compile(rf'{key}( is (not )?None|", None\)| or )|if (not )?[\w.]*\.{key}\b')
        return any(asks.search(configs.source_of(name)) for name in self.files)

    def others(self, branch: paths.Branch) -> Iterator[Any]:
        key = branch.first.key
        if not isinstance(key, str) or NOT_FORCED.search(key):
            return
        if not self.any_config and not OF_A_JOB.search(key):
            return
        name = re.fullmatch(r"truth none\(.*\.(\w+)\)", key)
        if name and branch.first.outcome == "False" and not self.may_be_none(name[1]):
            return
        values: dict[str, Any] = {"True": True, "False": False} if key.startswith("truth ") else {}
        if branch.first.outcome.startswith('"'):
            more = [
                each for name, texts in CANDIDATES.items() if re.search(name, key) for each in texts
            ]
            values = self.options.get(key, {}) | {literal(each): each for each in more}
        yield from (value for outcome, value in values.items() if outcome not in branch.arms)

    def explore(self, most_runs: int) -> None:
        starts = [Start(entry, seed, {}) for entry in self.entries for seed in self.seeds]
        for start in starts:
            try:
                self.run(start)
            except Exception as error:
                self.failures.append(error)
        for start in starts:
            self.do_without_masks(start)
        of_text, self.branches = self.branches, []
        for start in starts:
            if start.rounds and start.entry.facts:
                self.show_images(start)
        of_images, self.branches = self.branches, of_text
        self.take_other_ways(most_runs)
        self.branches = of_images
        self.take_other_ways(self.runs + most_runs // 2)
        self.take_kernels(of_text)

    def take_kernels(self, branches: list[tuple[paths.Branch, Start]]) -> None:
        """However many runs are spent: a config that is covered needs its fused kernels too."""
        for branch, start in branches:
            if branch.first.key == KERNELS and "True" not in branch.arms:
                self.attempt(replace(start, forced=start.forced | {KERNELS: True}))

    def do_without_masks(self, start: Start) -> None:
        """As unpadded batches do. Each seed needs it, since a loop's state says which are there."""
        for absent in dict.fromkeys([("create_causal_mask",), tuple(sorted(self.read_masks))]):
            if absent and self.read_masks >= set(absent) and start.entry.facts:
                self.attempt(replace(start, forced=dict.fromkeys(absent)))

    def attempt(self, start: Start) -> None:
        masks = len(self.read_masks)
        try:
            self.run(start)
        except Again:
            if len(self.read_masks) > masks:
                raise
        except Exception:  # the model refuses that way itself, or the config does not suit it
            return

    def show_images(self, start: Start) -> None:
        """Of loops over layers, only the tower's are spelled out for them: texts need the rest."""
        if not (processor := images.processor_of(start.entry.cls, start.config)):
            return
        rounds, masks = images.add_rounds(start.config, start.rounds), len(self.read_masks)
        try:
            self.run(replace(start, rounds=rounds, processor=processor))
            self.do_without_masks(replace(start, rounds=rounds, processor=processor))
        except Again as again:
            if len(self.read_masks) > masks:
                raise
            count = again.args[0]
            is_towers = count.startswith(".vision_config.")
            unrolled = self.unrolled_in_towers if is_towers else self.unrolled_for_images
            if (is_towers or "." not in count) and count not in unrolled:
                unrolled.add(count)
                raise
            lost = Unrecordable(f"with images, the loop over {count} cannot be followed")
            self.failures.append(lost.with_traceback(again.__traceback__))
        except Exception as error:
            self.failures.append(error)

    def take_other_ways(self, most_runs: int) -> None:
        tried, spent = set(), self.operators
        for branch, start in self.branches:  # which grows, so the nearest ways come first
            for value in list(self.others(branch)):
                forced = start.forced | {branch.first.key: value}
                name = id(start.entry), id(start.config), frozenset(forced.items())
                is_spent = self.runs >= most_runs or self.operators > spent + MOST_OPERATORS
                if is_spent or name in tried or not start.entry.facts:
                    continue
                tried.add(name)
                self.attempt(replace(start, forced=forced))

    def record(self, most_runs: int) -> None:
        for _ in range(20):
            try:
                return self.explore(most_runs)
            except Again:
                self.forget()
        raise Unrecordable(f"its loops cannot be followed: {', '.join(sorted(self.unrolled))}")
