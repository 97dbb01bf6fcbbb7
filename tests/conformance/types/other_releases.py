"""Checks the shipped programs against the releases of Transformers that the frameworks pin.

A type's stored jobs are run again with that release, beside the pinned PyTorch. Where all are
within the frameworks' tolerance, `data/other_releases.json` says so, and the plan has no doubt.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from conformance.types import judging, measuring, stored
from frameworks.job import ONE_CARD_TOLERANCE
from oracle.client import Oracle
from program import ROOT
from programs.running import UV

PATH = ROOT / "data" / "other_releases.json"
# LLaMA-Factory's, Axolotl's, Unsloth's and ms-swift's.
RELEASES = ("5.6.0", "5.16.1", "5.17.0", "5.19.0")
JOBS = {"text": ("plain", "levers"), "images": ("images",)}


def recorded_in_catalog():
    rows = json.loads((ROOT / "data" / "models.json").read_text())
    shipped = {path.stem for path in (ROOT / "data" / "programs").glob("*.txt")}
    return sorted({row["config"]["model_type"] for row in rows} & shipped)


def install(release, folder):
    if not folder.exists():
        words = ["pip", "install", "--quiet", "--compile-bytecode", "--python", sys.executable]
        subprocess.run(
            [UV, *words, "--target", folder, f"transformers[kernels]=={release}"], check=True
        )
    return folder


def conforms(oracle, row, scratch):
    job = {key: value for key, value in row.items() if key != "measured"}
    try:
        job["measured"] = measuring.run(oracle, job, scratch / "job", scratch)
    except RuntimeError:
        print(f"{row['name']}: it did not run", flush=True)
        return False
    outcome = judging.judge(job, oracle.releases, scratch / "plan")
    print(f"{row['name']}: {outcome}", flush=True)
    return bool(outcome.result) and abs(outcome.result.error("allocated")) <= ONE_CARD_TOLERANCE


def kinds_that_conform(oracle, rows, scratch):
    by_name = {row["name"].removeprefix(row["type"] + "-"): row for row in rows}
    kinds = []
    for kind, names in JOBS.items():
        jobs = [by_name[name] for name in names if name in by_name]
        if not jobs or not all(conforms(oracle, job, scratch) for job in jobs):
            break
        kinds.append(kind)
    return kinds


def check(types, releases, folder):
    os.environ["DRYFIT_PROGRAMS"] = str(ROOT / "data" / "programs")  # for hand-written types too
    checked, by_type = json.loads(PATH.read_text()), stored.read()[1]
    for release in releases or RELEASES:
        packages = install(release, folder / f"transformers-{release}")
        with (
            tempfile.TemporaryDirectory() as scratch,
            Oracle(Path(scratch), packages=packages) as oracle,
        ):
            results = checked.setdefault(re.match(r"\d+\.\d+", release)[0], {})
            for name in types or recorded_in_catalog():
                rows = stored.jobs(by_type[name])
                results[name] = " ".join(kinds_that_conform(oracle, rows, Path(scratch)))
                PATH.write_text(json.dumps(checked, indent=1, sort_keys=True) + "\n")
