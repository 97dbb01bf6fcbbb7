"""Lets seeded jobs die on the virtual GPU, and gives PyTorch's message alone to `explain`.

The true tensor is the one at the failed request's place in the simulated trace, which for these
jobs is the same as PyTorch's. It prints a Markdown table.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import program
from conformance import compare, jobs
from oracle.client import Oracle

SIZES = ("per_device_train_batch_size", "max_length")


@dataclass
class Trip:
    name: str
    shape: list | None  # unknown for a small tensor, or where the traces part before it
    places: dict  # by how much of the job was given: the true tensor's, from 1, or None


def true_shape(settings, snapshot):
    measured = [key for key, _ in compare.large_events(snapshot) if key[0] == "+"]
    planned = [e for e in compare.large_events(*program.as_flags(settings)) if e[0][0] == "+"]
    if not 0 < len(measured) <= len(planned):
        return None
    (_, _, size), label = planned[len(measured) - 1]
    # The record has a failed request as the allocator rounded it.
    rounding = size if "roundup" in settings.get("alloc_conf", "") else 512
    if not size <= measured[-1][2] < size + rounding:
        return None
    return json.loads(label[label.rindex("[") :])


def place_of(shape, log, settings):
    """Without the sizes, only the last dimension and the number of elements can be known."""
    found = program.report("explain", str(log), **settings)["tensors"]
    exact = settings.keys() >= set(SIZES)
    for place, tensor in enumerate(found, 1):
        theirs = tensor["shape"]
        near = shape and abs(math.prod(theirs) / math.prod(shape) - 1) < 0.02
        if theirs == shape or (not exact and near and theirs[-1] == shape[-1]):
            return place
    return None


def make_trip(oracle, seed, folder):
    case = jobs.make_case(7000 + seed)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(case.config))
    settings = {"model": folder, "gpu": case.gpu, "fixed_length": True} | case.settings
    roomy = program.plan(**settings)
    share = random.Random(seed).uniform(0.4, 0.98)
    room = int(share * min(roomy["peak"]["allocated_bytes"], roomy["capacity_bytes"]))
    # The card is no larger than the room, so that nothing looks like another process.
    card = replace(compare.card_of(case.gpu, room), capacity=room, outside=0)
    (folder / "log").write_text(oracle.run(folder, case.settings, card)["oom"])
    shape = true_shape(settings, folder / "snapshot.pickle")
    given = {
        "described": settings,
        "without sizes": {name: v for name, v in settings.items() if name not in SIZES},
    }
    return Trip(
        case.name, shape, {how: place_of(shape, folder / "log", given[how]) for how in given}
    )


def run_all(seeds, scratch):
    print(
        "| job | tensor | its place, with the job | without batch and length |\n|---|---|--:|--:|"
    )
    trips = []
    with Oracle(scratch) as oracle:
        for seed in seeds:
            try:
                trips.append(trip := make_trip(oracle, seed, scratch / str(seed)))
            except RuntimeError as error:  # it failed with no message of PyTorch's allocator
                print(f"| {seed} | did not run: {str(error).splitlines()[-1]} |", flush=True)
                continue
            print(
                "| " + " | ".join(map(str, [trip.name, trip.shape, *trip.places.values()])) + " |",
                flush=True,
            )
    hits = {how: sum((t.places[how] or 4) <= 3 for t in trips) for how in trips[0].places}
    print(f"\nAmong the top three, of {len(trips)}: {hits}.")
    return hits["described"] >= 0.9 * len(trips)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m conformance.round_trip", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(60))
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if run_all(parser.parse_args().seeds, Path(temporary)) else 1)
