"""Shrinks the card of seeded jobs until they do not fit, and runs `fit`'s top fix for each.

Nothing is left outside PyTorch as slack: the margin alone stands between a plan and the virtual
GPU. It prints a Markdown table.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

import program
from conformance import compare, jobs, method_jobs, wider_jobs
from oracle.client import Oracle

MAKERS = [
    jobs.make_case,
    wider_jobs.family_case,
    wider_jobs.framework_case,
    wider_jobs.sharded_case,
]
MAKERS_OF_METHODS = [method_jobs.SETS[name][0] for name in ("preference", "reinforcement")]
FIRST_OF_METHODS = 1000
SEEDS = [*range(80), *range(FIRST_OF_METHODS, FIRST_OF_METHODS + 48)]


def find_fix(seed, folder):
    """The case, the room that it is given, and the top fix for that card, if there is one."""
    makers = MAKERS if seed < FIRST_OF_METHODS else MAKERS_OF_METHODS
    case = makers[seed % len(makers)](5000 + seed // len(makers))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(case.config))
    settings = {"model": folder, "gpu": case.gpu, "fixed_length": True} | case.settings
    roomy = program.plan(**settings, outside_memory=0)
    share = random.Random(seed).uniform(0.6, 0.95)
    room = int(share * min(roomy["peak"]["allocated_bytes"], roomy["capacity_bytes"]))
    settings["outside_memory"] = f"{roomy['capacity_bytes'] - room}B"
    # The oracle reads an image's size from the config.
    found = program.report("fit", "--lock gpu,image_size", **settings)
    assert found["verdict"] != "fits"
    return case, room, next(iter(found["fixes"]), None)


def confirm(oracle, seed, folder):
    """A row of the table, and whether the fix ran. None where there is no fix."""
    case, room, fix = find_fix(seed, folder)
    if not fix:
        return None
    changes = {change["setting"]: change["to"] for change in fix["changes"]}
    job = case.settings | changes
    if "keep_outputs" in changes:
        job["framework"] = "plain"
    if "zero_stage" in changes:
        job.setdefault("num_processes", 1)  # the fix says to use a launcher
    measured = oracle.run(folder, job, compare.card_of(case.gpu, room))
    cells = [
        f"{seed}: {case.name}",
        fix["effect"],
        " ".join(f"{name}={value}" for name, value in changes.items()),
        f"{measured['allocated'] / room:.1%}",
        "RAN OUT" if measured["oom"] else "ran",
    ]
    return "| " + " | ".join(cells) + " |", not measured["oom"]


def confirm_all(seeds, scratch):
    print("| job | effect | fix | allocated, of the room | outcome |\n|---|---|---|--:|---|")
    outcomes, failed = [], 0
    with Oracle(scratch) as oracle:
        for seed in seeds:
            try:
                result = confirm(oracle, seed, scratch / str(seed))
            except RuntimeError as error:
                failed += 1
                print(f"| {seed} | did not run: {str(error).splitlines()[-1]} |", flush=True)
                continue
            if result:
                print(result[0], flush=True)
                outcomes.append(result[1])
    print(
        f"\n{sum(outcomes)} of {len(outcomes)} fixes ran, and {failed} failed for another reason."
    )
    return all(outcomes) and not failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m conformance.fixes", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if confirm_all(parser.parse_args().seeds, Path(temporary)) else 1)
