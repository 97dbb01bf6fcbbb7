"""Runs a job in the real framework, under `dryfit run` with no network."""

import dataclasses
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import program
from conformance import compare
from programs.running import OFFLINE, SECONDS, variables

STAND_IN = Path(__file__).with_name("stand_in")


def prepare(framework, jobs, folder_of):
    """The framework's own `write_data` comes last, so that it may add to the model's folder."""
    for job in jobs:
        job.write(folder_of(job))
    models = [folder_of(job) / "model" for job in jobs]
    if models:
        subprocess.run([sys.executable, "-m", "frameworks.weights", *models], check=True)
    for job in jobs:
        framework.write_data(job, folder_of(job))


def run(job, prefix, folder, *flags):
    """The report, or None. The log and the snapshot are left in `folder`."""
    words = ["run", "--json", "--force", f"--timeout={SECONDS}", f"--gpu={job.gpu}", *flags]
    words += ["--snapshot=snapshot.pickle", "--", "bash", "-c", job.command]
    with open(folder / "log.txt", "w") as log:
        done = subprocess.run(
            [*OFFLINE, program.BUILD / "dryfit", *words],
            cwd=folder,
            env=variables(prefix, folder) | ({"PYTHONPATH": str(STAND_IN)} if job.flash else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
    (folder / "report.json").write_text(done.stdout)
    return json.loads(done.stdout) if done.returncode in (0, 1) and done.stdout else None


def measure(job, prefix, folder):
    report = run(job, prefix, folder)
    if report is None:
        return None
    peaks = {name: report["peak"][f"{name}_bytes"] for name in ("allocated", "reserved")}
    return {"name": job.name, "job": job.digest, "parameters": report["parameters"], **peaks}


def first_parting(job, folder):
    """Where the plan's large events first differ from those of the last run in `folder`."""
    planned = compare.large_events(*job.flags(), cwd=folder)
    real = compare.large_events(folder / "snapshot.pickle")
    return compare.first_parting(compare.until_teardown(planned), real)


def with_fix(job, fix, folder):
    """The job as a user would change it by the fix's text. None if that needs code of theirs."""
    job.write(folder)
    lines = fix["how"].splitlines()
    diff = list(itertools.takewhile(lambda line: line.startswith(("-", "+", "@@", "\\")), lines))
    if diff:
        patch = ["patch", "--quiet", "-p0"]
        subprocess.run(patch, input="\n".join(diff) + "\n", text=True, cwd=folder, check=True)
    rest = [line for line in lines[len(diff) :] if not line.startswith("# Launch")]
    launches = [line for line in rest if not line.startswith("export ")]
    if any(line.startswith(("#", "import ", "dryfit.", "pip ")) for line in launches):
        return None
    command = "\n".join(rest if launches else [*rest, job.command])
    if any(line.startswith("# Launch it with") for line in lines):
        command = re.sub(r"\bpython\b", "torchrun --nproc_per_node 1", command)
    files = {name: (folder / name).read_text() for name in job.files}
    flash = job.flash or "flash_attention_2" in [change["to"] for change in fix["changes"]]
    return dataclasses.replace(job, command=command, files=files, flash=flash)


def list_keys(framework, prefix, folder):
    done = subprocess.run(
        [*OFFLINE, prefix / "bin/python", "-c", framework.list_keys],
        cwd=folder,
        env=variables(prefix, folder),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])
