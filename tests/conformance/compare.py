"""Runs one job through dryfit and through the real libraries."""

import itertools
import json
import re
import subprocess
from dataclasses import dataclass

import program
import vgpu

# Up to this size tensors live in the allocator's small pool, where dryfit leaves out some scalars
# and index vectors. They cannot move the large blocks.
SMALL = 1 << 20
ROOMY = 1 << 40

ALLOCATED_TOLERANCE = 0.01  # for each job
SHARDED_TOLERANCE = 0.03
RESERVED_TOLERANCE = 0.03  # on average


@dataclass
class Comparison:
    name: str
    planned: dict
    measured: dict
    same_outcome: bool  # it runs, or dies on the request that the plan names
    parting: str | None  # where the traces first differ
    tolerance: float

    def error(self, figure):
        return self.planned["peak"][f"{figure}_bytes"] / self.measured[figure] - 1

    @property
    def parameters_agree(self):
        return self.planned["parameters"] == self.measured["parameters"]

    @property
    def conforms(self):
        close = abs(self.error("allocated")) <= self.tolerance
        return close and self.parameters_agree and self.same_outcome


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


def dies_as_planned(planned, message):
    """Whether PyTorch's message names the request that the plan does, to its printed digits."""
    asked = re.search(r"Tried to allocate ([\d.]+) ([MG])iB", message or "")
    if not asked:
        return False
    unit = 1 << {"M": 20, "G": 30}[asked[2]]
    return f"{planned['oom']['requested_bytes'] / unit:.2f}" == asked[1]


def compare(oracle, case, folder):
    """A job that does not fit runs twice: to its death on the card, and whole with no limit."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(case.config))
    settings = {"model": folder, "gpu": case.gpu, "outside_memory": 0, "fixed_length": True}
    settings |= case.settings | oracle.versions
    planned = program.plan(**settings)
    measured = oracle.run(folder, case.settings, card_of(case.gpu, planned["capacity_bytes"]))
    if planned["verdict"] == "oom":
        same_outcome = (
            dies_as_planned(planned, measured["oom"]) if case.same_events else bool(measured["oom"])
        )
        measured = oracle.run(folder, case.settings, card_of(case.gpu, ROOMY))
    else:
        same_outcome = measured["oom"] is None
    parting = first_parting(
        large_events(*program.as_flags(settings)), large_events(folder / "snapshot.pickle")
    )
    tolerance = (
        SHARDED_TOLERANCE if case.settings.keys() & {"zero_stage", "fsdp"} else ALLOCATED_TOLERANCE
    )
    return Comparison(case.name, planned, measured, same_outcome, parting, tolerance)
