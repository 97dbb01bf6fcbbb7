"""Runs the conformance jobs through dryfit and the real libraries, and prints a Markdown table."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from conformance import compare, jobs
from oracle.client import Oracle


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these (default: 0 to 119)")
    parser.add_argument("--keep", type=Path, help="a folder for each job's snapshot and log")
    parser.add_argument("--packages", help="a folder with another release of Transformers")
    return parser.parse_args()


def choose_cases(arguments):
    seeds = arguments.seeds or range(120)
    cases = [jobs.make_case(seed, pinned=not arguments.packages) for seed in seeds]
    return cases if arguments.seeds else cases + jobs.whole_models()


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


def summarise(results, failed):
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
    close = statistics.mean(reserved) <= compare.RESERVED_TOLERANCE
    return close and not failed and all(result.conforms for result in results)


def run_all(arguments, scratch):
    results, failed = [], 0
    with Oracle(scratch, packages=arguments.packages) as oracle:
        print(f"On the virtual GPU, with {oracle.versions}.\n")
        print("| job | verdict | allocated | reserved | error | error | conforms | traces |")
        print("|---|---|--:|--:|--:|--:|---|---|")
        for case in choose_cases(arguments):
            try:
                results.append(compare.compare(oracle, case, scratch / case.name))
                print(row(results[-1]), flush=True)
            except RuntimeError as error:
                failed += 1
                print(f"| {case.name} | did not run: {str(error).splitlines()[-1]} |", flush=True)
    return bool(results) and summarise(results, failed)


if __name__ == "__main__":
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if run_all(arguments, arguments.keep or Path(temporary)) else 1)
