"""Trains seeded jobs at their `--maximize` value on batches of varied length, and records them.

The real Trainer runs on a virtual GPU that fills up. The card has no slack: what lies outside
PyTorch is given to dryfit as one figure. Some jobs also run at the maximum that `--fixed_length`
gives, which shows that the variation can kill them.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

import program
from conformance import compare, jobs, wider_jobs
from oracle.client import Oracle

RECORD = program.ROOT / "tests" / "varied_lengths.jsonl"
VERSION = 1
SEEDS = range(44)
STEPS = 100
LAYERS = 2
CONTROLS = 8  # the first seeds also run at the maximum of a fixed length
DISTRIBUTIONS = ["lognormal", "uniform", "lognormal", "long-tail", "two-kinds"]
# The rule's constants were chosen on other seeds of the same generators.
FIRST_SEED = 20000
# They would reach its end before the card's.
WITH_A_TABLE_OF_POSITIONS = {"gpt2", "bert", "roberta", "bart", "whisper", "vision-encoder-decoder"}
SETTINGS = {"length": "max_length", "batch": "per_device_train_batch_size"}


def draw_case(seed, rng):
    """Of eleven jobs, eight are decoders. The others are other families, sharded or evaluated."""
    number = rng.randrange(FIRST_SEED, 10**6)
    kinds = len(wider_jobs.TRAINERS)
    match seed % 11:
        case 2:
            return wider_jobs.family_case(number)
        case 10:
            return wider_jobs.sharded_case(number)
        case 7:
            return wider_jobs.framework_case(
                number // kinds * kinds + wider_jobs.TRAINERS.index("evaluation")
            )
    return jobs.make_case(number)


def is_wanted(case):
    """Text under the Trainer, without what makes a hundred steps take minutes."""
    job = case.settings
    is_slow = (
        any(job.get(name) for name in ("use_liger_kernel", "load_in_8bit", "offload_optimizer"))
        or job["optim"] not in ("adamw_torch", "adamw_torch_fused", "sgd")
        or job.get("task") in ("speech-to-text", "image-to-text")
        or case.config["model_type"] in ("mixtral", "qwen3_moe")
    )
    return "max_length" in job and "framework" not in job and not job.get("packing") and not is_slow


def make_case(seed):
    """A job, what is maximized for it, and the size of its card over the job's peak."""
    rng = random.Random(f"varied {seed}")
    while not is_wanted(case := draw_case(seed, rng)):
        pass
    job = case.settings
    job["gradient_accumulation_steps"] = max(job["gradient_accumulation_steps"] // 2, 1)
    jobs.shorten(case.config.get("text_config", case.config), LAYERS)
    if case.config["model_type"] not in WITH_A_TABLE_OF_POSITIONS:
        return case, "length", rng.uniform(1.15, 1.6)
    job["per_device_train_batch_size"] = max(job["per_device_train_batch_size"], 8)
    return case, "batch", rng.uniform(1.15, 1.6)


def prepare(seed, folder):
    """The case, what is maximized, and the settings that give dryfit its model and its card."""
    case, maximized, factor = make_case(seed)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(case.config))
    return case, maximized, factor, {"model": folder, "gpu": case.gpu} | case.settings


def on_card(settings, room):
    capacity = program.devices()[settings["gpu"]]["capacity_bytes"]
    return settings | {"outside_memory": f"{capacity - room}B"}


def maximum(settings, maximized, **more):
    return program.report("fit", maximize=maximized, **settings, **more)["maximum"]["value"]


def measure(oracle, seed, folder):
    case, maximized, factor, settings = prepare(seed, folder)
    roomy = program.plan(**settings, fixed_length=True, outside_memory=0, suggest_fix=False)
    room = int(min(factor * roomy["peak"]["allocated_bytes"], 0.9 * roomy["capacity_bytes"]))
    settings = on_card(settings, room) | oracle.versions
    distribution = DISTRIBUTIONS[seed % len(DISTRIBUTIONS)]
    varied = {"distribution": distribution, "seed": seed, "steps": STEPS}
    outcomes = {}

    def run(value, wanted=True):
        if wanted and value and value not in outcomes:
            job = case.settings | {SETTINGS[maximized]: value, "varied": varied}
            outcomes[value] = oracle.run(folder, job, compare.card_of(case.gpu, room))["steps"]
        return {"value": value or 0, "steps": outcomes.get(value)}

    return {
        "version": VERSION,
        "seed": seed,
        "name": case.name,
        "maximized": maximized,
        "distribution": distribution,
        "room_bytes": room,
        "varied": run(maximum(settings, maximized)),
        "fixed": run(maximum(settings, maximized, fixed_length=True), seed < CONTROLS),
        "releases": oracle.versions,
    }


def recorded():
    rows = [json.loads(line) for line in RECORD.read_text().splitlines()]
    assert all(row["version"] == VERSION for row in rows)
    return rows


def died(run):
    return run["steps"] is not None and run["steps"] < STEPS


def summary(rows):
    rows = [row for row in rows if row["fixed"]["value"]]
    losses = [1 - row["varied"]["value"] / row["fixed"]["value"] for row in rows]
    varied = [died(row["varied"]) for row in rows if row["varied"]["value"]]
    fixed = [died(row["fixed"]) for row in rows if row["seed"] < CONTROLS]
    return (
        f"{sum(varied)} of {len(varied)} jobs died at their maximum, and "
        f"{sum(fixed)} of {len(fixed)} at that of a fixed length. The "
        f"maximum gives up {statistics.mean(losses):.1%} on average."
    )


def record(seeds, path, scratch):
    """Returns whether every job ran all its steps at its maximum."""
    rows, failed = [], 0
    with Oracle(scratch) as oracle, path.open("w") as file:
        for seed in seeds:
            try:
                rows.append(measure(oracle, seed, scratch / str(seed)))
            except (RuntimeError, ValueError) as error:
                failed += 1
                print(f"{seed} did not run: {str(error).splitlines()[-1]}", flush=True)
                continue
            print(json.dumps(rows[-1]), file=file, flush=True)
    print(summary(rows))
    return not failed and not any(died(row["varied"]) for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m conformance.varied", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--output", type=Path, default=RECORD, help="in place of the record")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if record(arguments.seeds, arguments.output, Path(temporary)) else 1)
