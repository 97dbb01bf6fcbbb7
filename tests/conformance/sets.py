"""The conformance jobs by set, and those that `plan` is known to miss."""

import functools
import json
from pathlib import Path

from conformance import engine_jobs, jobs, method_jobs, quantised_jobs, technique_jobs, wider_jobs

# Each gives a function from a seed to a job, and the number of seeds.
SEEDED = wider_jobs.SETS | method_jobs.SETS | technique_jobs.SETS | engine_jobs.SETS
NAMES = ["decoders", *SEEDED, *quantised_jobs.SETS]
NEED_PACKAGES = {"packed", *method_jobs.NEED_PACKAGES, *technique_jobs.NEED_PACKAGES}
PINNED = [name for name in NAMES if name not in NEED_PACKAGES]


def cases(name, seeds=None, pinned=True):
    if name in quantised_jobs.SETS:
        made = quantised_jobs.SETS[name]()
        return [made[seed] for seed in seeds] if seeds else made
    if name in SEEDED:
        make_case, count = SEEDED[name]
        return [make_case(seed) for seed in seeds or range(count)]
    made = [jobs.make_case(seed, pinned=pinned) for seed in seeds or range(120)]
    return made if seeds else made + jobs.whole_models() + jobs.steps_in_backward()


@functools.cache
def known_misses(name):
    path = Path(__file__).with_name("known_misses") / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}
