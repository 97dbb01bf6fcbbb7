"""What real cards did. A file's first line has the card, its driver and the releases.

A row carries its whole job, since it cannot be measured again when the seeded jobs change.
"""

import json

from conformance.jobs import Case

FORMAT = 1


def start(path, machine):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": FORMAT, **machine}) + "\n")


def add(path, case, measured):
    row = {"name": case.name, **measured, "settings": case.settings, "config": case.config}
    with path.open("a") as file:
        file.write(json.dumps(row, separators=(",", ":")) + "\n")


def read(path):
    """The machine, and (case, measurements) for each job."""
    machine, *rows = map(json.loads, path.read_text().splitlines())
    assert machine["format"] == FORMAT, f"{path} has another format"
    gpu = machine["gpu"]
    return machine, [(Case(r["name"], r["config"], gpu, r["settings"]), r) for r in rows]
