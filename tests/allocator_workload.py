"""Runs random allocations through PyTorch's own caching allocator, on the virtual GPU.

Reads a JSON list of scenarios from standard input. Dumps a memory snapshot for each, and prints
PyTorch's own counters as a JSON list.
"""

import json
import random
import re
import sys

import torch

MIB = 1 << 20
# Some settings outlive the string that set them.
DEFAULTS = "expandable_segments:False,large_segment_size_mb:20"
# Where the allocator's policy changes.
THRESHOLDS = [512, MIB, 2 * MIB, 10 * MIB, 19 * MIB, 20 * MIB, 32 * MIB, 64 * MIB]


def random_size(rng, earlier):
    choice = rng.random()
    if choice < 0.4 and earlier:
        return rng.choice(earlier)  # equal blocks exercise the tie-break
    if choice < 0.55:
        return rng.choice(THRESHOLDS) + rng.choice([-512, -1, 0, 1, 512])
    return int(2 ** rng.uniform(15, 27))


def exercise(rng, steps, budget):
    """Keeps about `budget` bytes alive. Stops at a failure, and describes it."""
    streams = [torch.cuda.default_stream(), torch.cuda.Stream()]
    live, sizes, held = [], [], 0
    for step in range(steps):
        choice = rng.random()
        # The budget rises to the end, so that the peaks depend on the whole history.
        over_budget = held > budget * (0.3 + 0.7 * step / steps)
        if choice < 0.004:
            torch.cuda.empty_cache()
        elif live and (choice < 0.35 or over_budget):
            index = rng.randrange(len(live))
            if rng.random() < 0.2:
                live[index].record_stream(rng.choice(streams))
            held -= live.pop(index).numel()
        else:
            sizes.append(random_size(rng, sizes))
            held += sizes[-1]
            torch.cuda.set_stream(streams[rng.random() < 0.15])
            try:
                live.append(torch.empty(sizes[-1], dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError as error:
                return {
                    "printed": re.search(r"Tried to allocate (\S+ \w+)", str(error))[1],
                    "allocated": torch.cuda.memory_allocated(),
                    "reserved": torch.cuda.memory_reserved(),
                }
    return None


def run(snapshot, conf, seed, steps, budget):
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    for settings in (DEFAULTS, conf):
        torch._C._accelerator_setAllocatorSettings(settings)
    torch.cuda.memory._record_memory_history(stacks="python", clear_history=True)
    oom = exercise(random.Random(seed), steps, budget)
    torch.cuda.memory._dump_snapshot(snapshot)
    return {
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
        "retries": torch.cuda.memory_stats()["num_alloc_retries"],
        "oom": oom,
    }


if __name__ == "__main__":
    torch.cuda.init()
    json.dump([run(**scenario) for scenario in json.load(sys.stdin)], sys.stdout)
