"""What the real libraries did with each conformance job, so that tests need not run them.

`python -m conformance --record` writes it. A file's first line has the releases.
"""

import json
from pathlib import Path

FOLDER = Path(__file__).with_name("recorded")
FORMAT = 1


def read(name):
    """A set's releases, and its measurements by job."""
    head, *rows = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    assert head["format"] == FORMAT, "record it again"
    return head["releases"], {row["name"]: row for row in rows}


def add(name, releases, measured):
    """Replaces a job's row. Rows of other releases go."""
    path = FOLDER / f"{name}.jsonl"
    earlier, rows = read(name) if path.exists() else (releases, {})
    rows = (rows if earlier == releases else {}) | {measured["name"]: measured}
    lines = [{"format": FORMAT, "releases": releases}, *rows.values()]
    FOLDER.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
