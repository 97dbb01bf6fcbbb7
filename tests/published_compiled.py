"""Compares `dryfit run` with compiled jobs that others measured on cards, as a Markdown table.

`--run [ID...]` first runs them again and updates published_compiled.jsonl. Each gets the releases
that it was measured with, in an environment under build/.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dry
from conformance.jobs import catalog_config
from program import BUILD

RECORD = Path(__file__).with_suffix(".jsonl")
GIB = 1 << 30


def recorded():
    return [json.loads(line) for line in RECORD.read_text().splitlines()]


def environment_with(packages):
    folder = BUILD / "environments" / packages[0].replace("==", "-")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "-p", folder, *packages], check=True)
    return folder / "bin"


def measure(run):
    path = f"{environment_with(run['packages'])}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        if "model" in run:
            Path(folder, "config.json").write_text(json.dumps(catalog_config(run["model"])))
        command = run["command"].format(dry.SCRIPTS / "published")
        result = dry.report(folder, f"{run['flags']} --timeout=1800", command, PATH=path)
    assert "torch_compile" not in dry.doubted(result), result["unsure"]
    return result["peak"][f"{run['metric']}_bytes"]


def error(run):
    return run["dryfit_bytes"] / run["measured_bytes"] - 1


def table():
    yield "| run | PyTorch | peak | on the card, GiB | dryfit, GiB | error |"
    yield "|---|---|---|--:|--:|--:|"
    for run in recorded():
        cells = [
            run["id"],
            run["packages"][0].removeprefix("torch=="),
            run["metric"],
            f"{run['measured_bytes'] / GIB:.2f}",
            f"{run['dryfit_bytes'] / GIB:.2f}",
            f"{error(run):+.1%}",
        ]
        yield "| " + " | ".join(cells) + " |"


if __name__ == "__main__":
    runs = recorded()
    for run in runs if sys.argv[1:2] == ["--run"] else ():
        if run["id"] in (sys.argv[2:] or [run["id"]]):
            run["dryfit_bytes"] = measure(run)
            RECORD.write_text("".join(json.dumps(run) + "\n" for run in runs))
    print(*table(), sep="\n")
