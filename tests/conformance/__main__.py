"""Runs the conformance jobs through dryfit and the real libraries, and prints a Markdown table."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from conformance import compare, jobs, wider_jobs
from oracle.client import Oracle

SETS = ["decoders", *wider_jobs.SETS]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS, help="only these")
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a set's own")
    parser.add_argument("--keep", type=Path, help="a folder for each job's snapshot and log")
    parser.add_argument("--packages", help="a folder with another release of Transformers")
    return parser.parse_args()


def choose_cases(arguments, name):
    if name in wider_jobs.SETS:
        make_case, count = wider_jobs.SETS[name]
        return [make_case(seed) for seed in arguments.seeds or range(count)]
    seeds = arguments.seeds or range(120)
    cases = [jobs.make_case(seed, pinned=not arguments.packages) for seed in seeds]
    return cases if arguments.seeds else cases + jobs.whole_models() + jobs.steps_in_backward()


def row(result):
    cells = [
        result.name,
        result.planned["verdict"],
        str(result.measured["allocated"]),
        str(result.measured["reserved"]),
        f"{result.error('allocated'):+.3%}",
        f"{result.error('reserved'):+.2%}",
        "yes" if result.conforms else "NO",
        result.parting or "identical",
    ]
    return "| " + " | ".join(cells) + " |"


def summarise(results, failed, same_events):
    """Prints the totals, and returns whether the targets are met."""
    allocated = [abs(result.error("allocated")) for result in results]
    reserved = [abs(result.error("reserved")) for result in results]
    print(
        f"\n{sum(result.conforms for result in results)} of {len(results)} jobs conform, and "
        f"{failed} did not run. {sum(not result.parting for result in results)} traces are "
        f"identical. {sum(r.planned['verdict'] == 'oom' for r in results)} jobs do not fit.\n"
        f"Allocated: mean error {statistics.mean(allocated):.3%}, worst {max(allocated):.3%}. "
        f"Reserved: mean error {statistics.mean(reserved):.3%}, worst {max(reserved):.2%}."
    )
    close = not same_events or statistics.mean(reserved) <= compare.RESERVED_TOLERANCE
    return close and not failed and all(result.conforms for result in results)


def run_set(oracle, cases, scratch):
    results, failed = [], 0
    print("| job | verdict | allocated | reserved | error | error | conforms | traces |")
    print("|---|---|--:|--:|--:|--:|---|---|")
    for case in cases:
        try:
            results.append(compare.compare(oracle, case, scratch / case.name))
            print(row(results[-1]), flush=True)
        except (RuntimeError, ValueError) as error:
            failed += 1
            print(f"| {case.name} | did not run: {str(error).splitlines()[-1]} |", flush=True)
    return bool(results) and summarise(results, failed, cases[0].same_events)


def run_all(arguments, scratch):
    met = True
    with Oracle(scratch, packages=arguments.packages) as oracle:
        for name in arguments.sets:
            print(f"\n## {name}, on the virtual GPU with {oracle.versions}\n")
            met &= run_set(oracle, choose_cases(arguments, name), scratch)
    return met


if __name__ == "__main__":
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if run_all(arguments, arguments.keep or Path(temporary)) else 1)
