"""How often whole models die at their `--maximize length`, on dryfit's own allocator.

It needs no PyTorch, so it can afford real depths and many runs of 100 steps. For comparison, each
job also runs at the maximum of a fixed length, and at that less a blanket margin.
"""

import argparse
import random
import statistics
import subprocess

import program
from conformance import jobs
from oracle import lengths

STEPS = 100
RUNS = 3  # of each distribution
BLANKET_MARGIN = 0.12
SHORTEST = 256  # nobody would train a job that has no room for more
CARDS = ["rtx3060", "rtx4090", "rtx4090", "a100-40gb", "a100-80gb", "h100"]
LORA = {"lora_r": 16, "lora_target_modules": "all-linear"}
METHODS = [{}, {}, LORA, LORA, LORA | {"load_in_4bit": True}]


def make_job(rng):
    job = {
        "model": rng.choice(jobs.MODELS),
        "gpu": rng.choice(CARDS),
        "dtype": "bf16",
        "bf16": True,
        "per_device_train_batch_size": rng.choice([1, 2, 4, 8]),
        "gradient_accumulation_steps": rng.choice([1, 1, 2]),
        "gradient_checkpointing": rng.random() < 0.6,
        "use_liger_kernel": rng.random() < 0.2,
    }
    return job | rng.choice(METHODS)


def maximum(job, **more):
    return program.report("fit", maximize="length", **job, **more)["maximum"]["value"] or 0


def is_limited_by_memory(job, length):
    longer = {"max_length": round(1.1 * length), "fixed_length": True, "suggest_fix": False}
    return length >= SHORTEST and program.plan(**job, **longer)["oom"] is not None


def deaths(job, length, rng):
    """Whether each run dies."""

    def batch(distribution):
        size = job["per_device_train_batch_size"]
        return f"{max(lengths.draw(distribution, rng, length) for _ in range(size)) / length} 1"

    batches = STEPS * job["gradient_accumulation_steps"]
    names = [name for name in lengths.DISTRIBUTIONS for _ in range(RUNS)]
    done = subprocess.run(
        [program.BUILD / "tests" / "survive", *program.as_flags(job | {"max_length": length})],
        input="\n".join(" ".join(batch(name) for _ in range(batches)) for name in names),
        env=program.OFFLINE,
        capture_output=True,
        text=True,
        check=True,
    )
    return [int(steps) < STEPS for steps in done.stdout.split()]


def measure(seed):
    """What the maximum gives up, and the deaths by each rule."""
    rng = random.Random(f"risk {seed}")
    while True:
        job = make_job(rng)
        if is_limited_by_memory(job, fixed := maximum(job, fixed_length=True)):
            break
    varied = maximum(job)
    rules = {"varied": varied, "blanket": round(fixed * (1 - BLANKET_MARGIN)), "fixed": fixed}
    died = {rule: deaths(job, length, rng) if length else [] for rule, length in rules.items()}
    counts = " | ".join(str(sum(runs)) for runs in died.values())
    print(f"| {' '.join(program.as_flags(job))} | {fixed} | {varied} | {counts} |", flush=True)
    return 1 - varied / fixed, died


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m conformance.varied_risk", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    print("| job | fixed | varied | deaths: varied | blanket | fixed |\n|---|--:|--:|--:|--:|--:|")
    losses, results = zip(*map(measure, parser.parse_args().seeds), strict=True)
    print(f"\nThe maximum gives up {statistics.mean(losses):.1%}, and at most {max(losses):.1%}.")
    for rule in results[0]:
        runs = [died for result in results for died in result[rule]]
        print(f"{rule}: {sum(runs)} of {len(runs)} runs died.")
