"""Runs the conformance jobs through dryfit and the real libraries, and prints a Markdown table."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from conformance import compare, recorded, sets
from oracle.client import Oracle


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument(
        "--sets", nargs="+", choices=sets.NAMES, default=sets.PINNED, help="only these"
    )
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a set's own")
    parser.add_argument("--keep", type=Path, help="a folder for each job's snapshot and log")
    parser.add_argument("--packages", help="a folder with another release of Transformers")
    parser.add_argument("--record", action="store_true", help="keep the results for the tests")
    return parser.parse_args()


def row(result, parting):
    cells = [
        result.case.name,
        result.planned["verdict"],
        str(result.measured["allocated"]),
        str(result.measured["reserved"]),
        f"{result.error('allocated'):+.3%}",
        f"{result.error('reserved'):+.2%}",
        "yes" if result.conforms else "NO",
        parting or "identical",
    ]
    return "| " + " | ".join(cells) + " |"


def summarise(results, failed):
    allocated = [abs(result.error("allocated")) for result in results]
    reserved = [abs(result.error("reserved")) for result in results]
    print(
        f"\n{sum(result.conforms for result in results)} of {len(results)} jobs conform, and "
        f"{failed} did not run. {sum(result.same_trace for result in results)} traces are "
        f"identical. {sum(r.planned['verdict'] == 'oom' for r in results)} jobs do not fit.\n"
        f"Allocated: mean error {statistics.mean(allocated):.3%}, worst {max(allocated):.3%}. "
        f"Reserved: mean error {statistics.mean(reserved):.3%}, worst {max(reserved):.2%}."
    )


def run_set(oracle, arguments, name, scratch):
    """Returns whether every miss is a known one."""
    results, failed, surprises = [], 0, []
    print("| job | verdict | allocated | reserved | error | error | conforms | traces |")
    print("|---|---|--:|--:|--:|--:|---|---|")
    for case in sets.cases(name, arguments.seeds, pinned=not arguments.packages):
        folder = scratch / case.name
        try:
            measured, parting = compare.measure(oracle, case, folder)
            results.append(compare.compare(case, oracle.releases, measured, folder))
            misses = results[-1].misses
            print(row(results[-1], parting), flush=True)
        except (RuntimeError, ValueError) as error:
            failed, misses = failed + 1, ["rejected"]
            measured = {"name": case.name, "job": compare.digest_of_job(case), "rejected": True}
            print(f"| {case.name} | did not run: {str(error).splitlines()[-1]} |", flush=True)
        if arguments.record:
            recorded.add(name, oracle.releases, measured)
        if {*misses} - {*sets.known_misses(name).get(case.name, ())}:
            surprises.append(f"{json.dumps(case.name)}: {json.dumps(misses)}")
    if results:
        summarise(results, failed)
    if surprises:
        print("\nNot in known_misses/:", *surprises, sep="\n")
    return not surprises


def run_all(arguments, scratch):
    met = True
    with Oracle(scratch, packages=arguments.packages) as oracle:
        for name in arguments.sets:
            print(f"\n## {name}, on the virtual GPU with {oracle.releases}\n")
            met &= run_set(oracle, arguments, name, scratch)
    return met


if __name__ == "__main__":
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if run_all(arguments, arguments.keep or Path(temporary)) else 1)
