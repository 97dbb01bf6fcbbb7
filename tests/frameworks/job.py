"""A framework's job as its users write it, and what dryfit plans for it."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import program
from conformance.compare import digest
from programs.catalog import Environment

ONE_CARD_TOLERANCE = 0.02
SEVERAL_CARDS_TOLERANCE = 0.04


@dataclass(frozen=True)
class Job:
    name: str
    gpu: str
    model: dict  # its config, which goes into the folder `model`
    command: str  # one line of bash
    files: dict = field(default_factory=dict)  # the text of each, by name
    facts: str = ""  # flags for `plan` that say what only the data shows, such as --images
    data: dict = field(default_factory=dict)  # for the framework's `write_data`
    flash: bool = False  # whether flash-attn's stand-in is installed

    @property
    def digest(self):
        return digest([self.gpu, self.model, self.command, self.files, self.data, self.flash])

    @property
    def tolerance(self):
        has_several = self.gpu.partition("x")[0].isdigit()
        return SEVERAL_CARDS_TOLERANCE if has_several else ONE_CARD_TOLERANCE

    def write(self, folder):
        """All that a plan needs."""
        for name, text in {"model/config.json": json.dumps(self.model), **self.files}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def flags(self):
        return ["--gpu", self.gpu, *shlex.split(self.facts), "--launch_line", self.command]

    def report(self, command, folder, *more):
        self.write(folder)
        return program.report(command, shlex.join([*self.flags(), *more]), cwd=folder)


@dataclass(frozen=True)
class Framework:
    environment: Environment
    jobs: Callable[[], list[Job]]  # seeded, and written here
    # The framework's own examples, from a checkout of its repository, cut to a few layers.
    examples: Callable[[Path], list[Job]]
    repository: str  # OWNER+NAME, as the checkout's folder is called
    write_data: Callable[[Job, Path], None]
    # Python that prints, as its last line, a JSON object of every key with a value that it may
    # have and that is not its default.
    list_keys: str
    with_keys: Callable[[dict], Job]  # a small job that has those keys too


def miss_of(job, planned, measured):
    """Empty if the plan is right."""
    if planned["unsure"]:
        return "unsure: " + ", ".join(doubt["setting"] for doubt in planned["unsure"])
    error = planned["peak"]["allocated_bytes"] / measured["allocated"] - 1
    return "" if abs(error) <= job.tolerance else f"allocated {error:+.1%}"
