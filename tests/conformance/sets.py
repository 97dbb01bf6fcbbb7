"""The conformance jobs by set, and those that `plan` is known to miss."""

import functools
import json
from pathlib import Path

from conformance import jobs, quantised_jobs, wider_jobs

NAMES = ["decoders", *wider_jobs.SETS, *quantised_jobs.SETS]
PINNED = [name for name in NAMES if name != "packed"]  # those that need no other packages


def cases(name, seeds=None, pinned=True):
    if name in quantised_jobs.SETS:
        made = quantised_jobs.SETS[name]()
        return [made[seed] for seed in seeds] if seeds else made
    if name in wider_jobs.SETS:
        make_case, count = wider_jobs.SETS[name]
        return [make_case(seed) for seed in seeds or range(count)]
    made = [jobs.make_case(seed, pinned=pinned) for seed in seeds or range(120)]
    return made if seeds else made + jobs.whole_models() + jobs.steps_in_backward()


@functools.cache
def known_misses(name):
    return json.loads(Path(__file__).with_name("known_misses.json").read_text()).get(name, {})
