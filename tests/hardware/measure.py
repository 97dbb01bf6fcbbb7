"""Runs jobs through the real libraries on this machine's card, which nothing else may be using.

Each part writes a file, which `python -m hardware` reads. A set of conformance jobs runs several
at a time, and on the virtual GPU too. `edges` and `times` have the card to themselves.
"""

import argparse
import dataclasses
import itertools
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import as_completed
from pathlib import Path

import program
from conformance import compare, sets
from conformance.jobs import Case
from conformance.types import stored
from hardware import cases, recorded
from hardware.comparing import as_a_user_asks
from hardware.sharing import Oracles, Room

SPARE = 2 << 30  # for each job: its context, and what the plan may miss
PAGED_BYTES = 8  # of a parameter's state, at most
ALONE = ["edges", "times"]
SIZES = {"length": "max_length", "batch": "per_device_train_batch_size"}


def describe_machine():
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    card, driver = subprocess.check_output(query, text=True).strip().split(", ")
    known_as = program.plan(model="openai-community/gpt2", gpu=card)["job"].rpartition(" x ")[2]
    (gpu,) = (gpu for gpu, device in program.devices().items() if device["name"] == known_as)
    return {"gpu": gpu, "card": card, "driver": driver}


@dataclasses.dataclass
class Job:
    """A conformance job, and how large the plan or the virtual GPU found it."""

    part: str
    case: Case
    reserved: int
    trainable: int
    events: int

    @property
    def need(self):
        """Paged state is booked too: managed memory beyond what is free can hang a card."""
        is_paged = "paged" in self.case.settings.get("optim", "")
        return self.reserved * 21 // 20 + is_paged * PAGED_BYTES * self.trainable + SPARE


def in_turns(groups):
    return [each for turn in itertools.zip_longest(*groups) for each in turn if each]


def jobs_of_set(name, seeds, gpu, releases, folder):
    for case in sets.cases(name, seeds):
        if "num_processes" in case.settings:
            continue
        case.gpu = gpu
        planned, events = compare.plan(case, releases, folder)
        sizes = planned["peak"]["reserved_bytes"], planned["parameters"]["trainable"], len(events)
        yield Job(name, case, *sizes)


def jobs_of_types(names, gpu):
    by_type = stored.read()[1]
    for row in in_turns(stored.jobs(by_type[name]) for name in names or by_type):
        if "num_processes" not in row["settings"]:
            known = row["measured"]
            sizes = known["reserved"], known["parameters"]["trainable"], known["events"]
            yield Job("types", Case(row["name"], row["config"], gpu, row["settings"]), *sizes)


def around_the_edge(case, raised, releases, folder):
    """The job at the largest size that fits, and at the next that the plan says runs out."""
    asked, setting = as_a_user_asks(case, releases, folder), SIZES[raised]
    largest = program.report("fit", maximize=raised, **asked)["maximum"]["value"]
    sizes = itertools.count(largest + 1, max(1, largest // 500))
    beyond = next(n for n in sizes if program.plan(**asked | {setting: n})["verdict"] == "oom")
    return [
        dataclasses.replace(case, name=f"{case.name}-{n}", settings=case.settings | {setting: n})
        for n in (largest, beyond)
    ]


@dataclasses.dataclass
class Bench:
    machine: dict
    real: Oracles
    virtual: Oracles
    room: Room
    scratch: Path
    deadline: float

    @property
    def has_time(self):
        return time.monotonic() < self.deadline

    def figures(self, oracles, job):
        """None if it is too late."""
        is_real, case = oracles is self.real, job.case
        folder = self.scratch / ("real" if is_real else "virtual") / case.name
        with self.room.booked(job.need if is_real else 0):
            if not self.has_time:
                return None
            as_a_user_asks(case, oracles.releases, folder)
            card = None if is_real else compare.card_of(case.gpu, compare.ROOMY)
            result = oracles.run(folder, case.settings, card)
        if result["oom"]:
            raise RuntimeError(result["oom"])
        trace = compare.large_events(folder / "snapshot.pickle")[: job.events]
        kept = {key: result[key] for key in ("allocated", "reserved", "outside") if key in result}
        return kept | {"events": len(trace), "trace": compare.digest_of_trace(trace)}

    def attempt(self, oracles, job):
        try:
            return self.figures(oracles, job)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            return {"error": str(error).strip().splitlines()[-1]}

    def shared(self, jobs):
        """Yields (part, case, measurements), as the other parts do."""
        started = {}
        for job in (job for job in jobs if job.need <= self.room.capacity):
            real, virtual = (
                side.threads.submit(self.attempt, side, job) for side in (self.real, self.virtual)
            )
            started[real] = job, virtual
        for real in as_completed(started):
            job, virtual = started[real]
            if real.result():
                yield job.part, job.case, {"real": real.result(), "virtual": virtual.result()}

    def alone(self, case, timed=False):
        folder = self.scratch / "real" / case.name
        as_a_user_asks(case, self.real.releases, folder)
        try:
            result = self.real.run(folder, case.settings, timed=timed)
        except RuntimeError as error:
            return {"error": str(error).strip().splitlines()[-1]}
        kept = {key: result[key] for key in ("allocated", "reserved", "oom")}
        steps = [round(b - a, 4) for a, b in itertools.pairwise(result["step_ends"])]
        return kept | {"outside": result["outside_on_card"]} | ({"seconds": steps} if timed else {})

    def edges(self):
        def find(edge):
            return around_the_edge(*edge, self.real.releases, self.scratch / edge[0].name)

        for pair in self.virtual.threads.map(find, cases.edges(self.machine["gpu"])):
            for case in pair if self.has_time else ():
                yield "edges", case, {"real": self.alone(case)}

    def times(self):
        for case in cases.timed(self.machine["gpu"]):
            if self.has_time:
                yield "times", case, {"real": self.alone(case, timed=True)}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m hardware.measure", description=__doc__)
    parser.add_argument("results", type=Path, help="a folder")
    parser.add_argument("parts", nargs="+", choices=[*sets.NAMES, "types", *ALONE])
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a set's own")
    parser.add_argument("--types", nargs="+", help="only these model types")
    parser.add_argument("--seconds", type=float, default=600, help="then a part starts no job")
    parser.add_argument("--keep", type=Path, help="a folder for each job's snapshot and log")
    parser.add_argument("--packages", help="a folder with other releases of the libraries")
    return parser.parse_args()


def shared_jobs(arguments, gpu, releases, scratch):
    """The parts take turns, so that each has some jobs done when the time is up."""
    return in_turns(
        jobs_of_types(arguments.types, gpu)
        if part == "types"
        else jobs_of_set(part, arguments.seeds, gpu, releases, scratch / "plan")
        for part in arguments.parts
        if part not in ALONE
    )


def main(arguments, scratch):
    machine, servers = describe_machine(), max(1, os.cpu_count() // 2)
    with (
        Oracles(servers, scratch, packages=arguments.packages, real=True) as real,
        Oracles(servers, scratch, packages=arguments.packages) as virtual,
    ):
        machine["releases"] = real.releases
        room = Room(program.devices()[machine["gpu"]]["capacity_bytes"])
        bench = Bench(machine, real, virtual, room, scratch, deadline=0)
        for part in arguments.parts:
            recorded.start(arguments.results / f"{part}.jsonl", machine)
        jobs = shared_jobs(arguments, machine["gpu"], real.releases, scratch)
        alone = [getattr(bench, part)() for part in ALONE if part in arguments.parts]
        for measurements in [bench.shared(jobs), *alone]:
            bench.deadline = time.monotonic() + arguments.seconds
            for part, case, measured in measurements:
                recorded.add(arguments.results / f"{part}.jsonl", case, measured)
                print(case.name, json.dumps(measured), flush=True)


if __name__ == "__main__":
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments, arguments.keep or Path(temporary))
