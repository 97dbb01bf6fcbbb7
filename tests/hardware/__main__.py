"""Prints `plan`, `explain` and `fit` against a folder that `hardware.measure` wrote."""

import argparse
import statistics
import tempfile
from pathlib import Path

from hardware import comparing, recorded


def spread(errors):
    if not errors:
        return ""
    return f"{statistics.mean(map(abs, errors)):.2%}, {min(errors):+.2%} to {max(errors):+.2%}"


def print_set(rows, releases, folder):
    """Each figure's mean error and its range."""
    sides, refused = {"`plan`": [], "the virtual GPU": []}, []
    for case, row in rows:
        real, virtual = row["real"], row["virtual"]
        try:
            sides["`plan`"].append(comparing.plan_errors(case, releases, real, folder))
        except ValueError:  # a type whose program is not shipped
            refused.append(case.name)
        if virtual and "error" not in virtual:
            errors = {key: virtual[key] / real[key] - 1 for key in ("allocated", "reserved")}
            sides["the virtual GPU"].append(errors | {"trace": virtual["trace"] == real["trace"]})
    print("| | jobs | same trace | allocated | reserved | process |\n|---|--:|--:|---|---|---|")
    for side, jobs in sides.items():
        figures = ("allocated", "reserved", "device")
        cells = [spread([job[figure] for job in jobs if figure in job]) for figure in figures]
        same = sum(job["trace"] for job in jobs)
        print(f"| {side} | {len(jobs)} | {same} | {' | '.join(cells)} |")
    if refused:
        print("\n`plan` refuses", ", ".join(refused))


def print_edges(rows, releases, folder):
    print("| job | `plan` | the card | the plan's request | explained |\n|---|---|---|---|---|")
    for case, row in rows:
        edge = comparing.edge(case, releases, row["real"], folder)
        answers = ["yes" if each else "no" for each in (edge.same_request, edge.explained)]
        cells = ["ran", "", ""] if edge.ran else [f"refused {edge.refused}", *answers]
        print(f"| {case.name} | {edge.verdict} | {' | '.join(cells)} |")


def print_times(rows, releases, folder):
    print("| lever | a step's time over the base's | `fit`'s estimate |\n|---|--:|--:|")
    for name, (measured, estimated) in comparing.lever_costs(rows, releases, folder).items():
        print(f"| {name} | {measured:.2f} | {estimated:.2f} |")


def print_part(path, folder):
    machine, rows = recorded.read(path)
    print(f"\n## {path.stem}, on {machine['card']} with PyTorch {machine['releases']['torch']}\n")
    ran = [(case, row) for case, row in rows if "error" not in row["real"]]
    printer = {"edges": print_edges, "times": print_times}.get(path.stem, print_set)
    printer(ran, machine["releases"], folder)
    for case, row in rows:
        if "error" in row["real"]:
            print(f"- {case.name} did not run: {row['real']['error']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m hardware", description=__doc__)
    parser.add_argument("results", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(parser.parse_args().results.glob("*.jsonl")):
            print_part(path, Path(scratch))
