"""Runs jobs in the real frameworks on the virtual GPU, and compares `plan` and `fit` with them."""

import argparse
import fnmatch
import random
import statistics
import sys
from pathlib import Path

from frameworks import recorded, running
from frameworks.job import miss_of
from program import ROOT
from programs.running import install

KINDS = ("keys", "jobs", "examples", "fixes")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m frameworks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {recorded.NAMES} [all]")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of the jobs' names")
    parser.add_argument("--checkouts", type=Path, help="has each repository, as OWNER+NAME")
    parser.add_argument("--record", action="store_true", help="keep the results for the tests")
    parser.add_argument("--reuse", action="store_true", help="run only what is not recorded")
    parser.add_argument("--traces", action="store_true", help="say where the traces first part")
    parser.add_argument(
        "--folder",
        type=Path,
        default=ROOT / ".venv-programs",
        help="for the environments, the jobs and their logs [%(default)s]",
    )
    return parser.parse_args()


class Comparison:
    def __init__(self, name, arguments):
        self.name, self.arguments = name, arguments
        self.framework = recorded.framework(name)
        self.prefix = arguments.folder.resolve() / self.framework.environment.name
        self.failures, self.errors, self.passed = [], [], 0

    def folder_of(self, job):
        return self.arguments.folder.resolve() / "jobs" / self.name / job.name

    def chosen(self, jobs):
        only = self.arguments.only
        return [job for job in jobs if any(fnmatch.fnmatch(job.name, name) for name in only)]

    def record(self, kind, *rows):
        if self.arguments.record:
            recorded.add(self.name, kind, rows)

    def reusable(self, kind):
        return recorded.read(self.name, kind)[1] if self.arguments.reuse else {}

    def keys(self):
        keys = running.list_keys(self.framework, self.prefix, self.prefix)
        print(f"{len(keys)} keys")
        self.record("keys", *({"name": key, "value": keys[key]} for key in sorted(keys)))

    def jobs(self):
        self.compare("jobs", self.chosen(self.framework.jobs()))

    def examples(self):
        if self.arguments.checkouts:
            checkout = self.arguments.checkouts / self.framework.repository
            self.compare("examples", self.chosen(self.framework.examples(checkout)))

    def compare(self, kind, jobs):
        old = self.reusable(kind)
        fresh = [job for job in jobs if old.get(job.name, {}).get("job") != job.digest]
        running.prepare(self.framework, fresh, self.folder_of)
        for job in jobs:
            folder = self.folder_of(job)
            measured = running.measure(job, self.prefix, folder) if job in fresh else old[job.name]
            if measured is None:
                self.fail(job, f"it did not run: see {folder / 'log.txt'}")
                continue
            self.record(kind, measured)
            try:
                planned = job.report("plan", folder)
            except ValueError as error:
                self.fail(job, str(error))
                continue
            ours, theirs = planned["peak"], measured
            errors = [ours[f"{x}_bytes"] / theirs[x] - 1 for x in ("allocated", "reserved")]
            miss = miss_of(job, planned, measured)
            self.errors.append(errors[0])
            self.passed += not miss
            print(
                f"| {job.name} | {theirs['allocated'] / 2**20:.0f} MiB | {errors[0]:+.2%} "
                f"| {errors[1]:+.1%} | {miss} |",
                running.first_parting(job, folder) or "" if self.arguments.traces else "",
                flush=True,
            )
            if miss and job.name not in recorded.known_misses(self.name):
                self.failures.append(f"{self.name} {job.name}: {miss}")

    def fixes(self):
        """The card is made too small for each job. Its fixes must then be accepted, and fit."""
        old, seen = self.reusable("fixes"), set()
        for job in self.chosen(self.framework.jobs()):
            folder = self.folder_of(job)
            plan = job.report("plan", folder)
            share = random.Random(job.name).uniform(0.6, 0.95)
            room = int(share * min(plan["peak"]["allocated_bytes"], plan["capacity_bytes"]))
            outside = f"--outside_memory={plan['capacity_bytes'] - room}B"
            for fix in job.report("fit", folder, outside, "--lock=gpu")["fixes"]:
                changed = {change["setting"] for change in fix["changes"]}
                # A run takes long, so it is spent on a fix that writes something new.
                if fix["unsure"] or changed <= seen:
                    continue
                fixed = running.with_fix(job, fix, folder)
                if fixed is None:
                    continue
                seen |= changed
                name = f"{job.name}: {' '.join(sorted(changed))}"
                row = old.get(name, {})
                if row.get("job") != fixed.digest or row["verdict"] != "fits":
                    row = self.confirm(name, fixed, outside)
                print(f"| {name} | {row['verdict']} |", flush=True)

    def confirm(self, name, fixed, outside):
        folder = self.folder_of(fixed) / "fixed"
        running.prepare(self.framework, [fixed], lambda _: folder)
        report = running.run(fixed, self.prefix, folder, outside)
        verdict = "refused" if not report else "oom" if report["verdict"] == "oom" else "fits"
        row = {"name": name, "job": fixed.digest, "verdict": verdict}
        self.record("fixes", row)
        if verdict != "fits":
            self.fail(fixed, f"its fix is {verdict}: see {folder / 'log.txt'}")
        return row

    def summary(self):
        """Its row of the table in docs/frameworks.md."""
        median, worst = statistics.median(map(abs, self.errors)), max(self.errors, key=abs)
        fixes = [row["verdict"] for row in recorded.read(self.name, "fixes")[1].values()]
        return (
            f"| {self.name} | {len(self.errors)} | {self.passed} | {median:.2%} | {worst:+.1%} "
            f"| {fixes.count('fits')} of {len(fixes)} |"
        )

    def fail(self, job, why):
        print(f"| {job.name} | {why} |", flush=True)
        self.failures.append(f"{self.name} {job.name}: {why}")


def main():
    arguments, failures = parse_arguments(), []
    for name in arguments.names or recorded.NAMES:
        comparison = Comparison(name, arguments)
        install(comparison.framework.environment, comparison.prefix)
        for kind in arguments.kinds:
            print(f"\n## {name}: {kind}\n")
            getattr(comparison, kind)()
        if comparison.errors:
            print(f"\n{comparison.summary()}")
        failures += comparison.failures
    return "\n".join(failures) or None


if __name__ == "__main__":
    sys.exit(main())
