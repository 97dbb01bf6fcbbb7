"""Runs one job through dryfit and through the real libraries."""

import itertools
import json
import subprocess
from dataclasses import dataclass

import program
from dryfit import vgpu

# Up to this size tensors live in the allocator's small pool, where dryfit leaves out some scalars
# and index vectors. They cannot move the large blocks.
SMALL = 1 << 20
ROOMY = 1 << 40


@dataclass
class Comparison:
    name: str
    planned: dict
    measured: dict
    parting: str | None  # where the traces first differ

    def error(self, figure):
        return self.planned["peak"][f"{figure}_bytes"] / self.measured[figure] - 1

    @property
    def parameters_agree(self):
        return self.planned["parameters"] == self.measured["parameters"]


def large_events(*arguments):
    """(key, line) for each event. Frees between two allocations commute, so they are sorted."""
    tool = [program.BUILD / "tests" / "list_events", *arguments]
    lines = subprocess.run(tool, env=program.OFFLINE, capture_output=True, text=True, check=True)
    births, ordinals, events = itertools.count(), {}, []
    for sign, tensor, size, label in (line.split(" ", 3) for line in lines.stdout.splitlines()):
        if sign == "=":
            ordinals[size] = ordinals.get(tensor)
        elif int(size) > SMALL:
            if sign == "+":
                ordinals[tensor] = next(births)
            events.append(((sign, ordinals[tensor], int(size)), label))
    return [e for _, run in itertools.groupby(events, lambda e: e[0][0]) for e in sorted(run)]


def first_parting(planned, measured):
    # The record goes on to the script's teardown.
    last = max(place for place, (key, _) in enumerate(planned) if key[0] == "+")
    for place, (ours, theirs) in enumerate(zip(planned[: last + 1], measured, strict=False)):
        if ours[0] != theirs[0]:
            return f"event {place}: dryfit has {ours}, PyTorch {theirs}"
    return None if len(measured) > last else f"PyTorch stops after {len(measured)} events"


def card_of(gpu, room):
    """The catalog's card. With `room`, it has that much for PyTorch."""
    device = program.devices()[gpu]
    capacity = max(device["capacity_bytes"], room)
    return vgpu.Card(
        device["name"], capacity, device["capability"], device["multiprocessors"], capacity - room
    )


def compare(oracle, case, folder, versions=None):
    """Where the job does not fit its card, dryfit's peak is for no limit, and so is the run's."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(case.config))
    settings = {"model": folder, "gpu": case.gpu, "outside_memory": 0}
    settings |= case.settings | (versions or {})
    planned = program.plan(**settings)
    room = planned["capacity_bytes"] if planned["verdict"] == "fits" else ROOMY
    measured = oracle.run(folder, case.settings, card_of(case.gpu, room))
    parting = first_parting(
        large_events(*program.as_flags(settings)), large_events(folder / "snapshot.pickle")
    )
    return Comparison(case.name, planned, measured, parting)
