"""What the real frameworks did, so that tests need not run them. `--record` writes it."""

import importlib
import json
from pathlib import Path

HERE = Path(__file__).parent
FORMAT = 1
NAMES = sorted(path.stem.removesuffix("_jobs") for path in HERE.glob("*_jobs.py"))


def framework(name):
    return importlib.import_module(f"frameworks.{name}_jobs").FRAMEWORK


def _read(path):
    head, *rows = map(json.loads, path.read_text().splitlines())
    assert head["format"] == FORMAT, "record it again"
    return head["releases"], {row["name"]: row for row in rows}


def read(name, kind="jobs"):
    """The releases, and the rows by name. `kind` is jobs, examples, fixes or keys."""
    path = HERE / "recorded" / f"{name}-{kind}.jsonl"
    return _read(path) if path.exists() else (None, {})


def add(name, kind, rows):
    """Replaces rows of the same name. Those of other releases go."""
    releases = framework(name).environment.requirements
    earlier, old = read(name, kind)
    merged = (old if earlier == releases else {}) | {row["name"]: row for row in rows}
    lines = [{"format": FORMAT, "releases": releases}, *merged.values()]
    path = HERE / "recorded" / f"{name}-{kind}.jsonl"
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def known_misses(name):
    """By job: how it misses, and why."""
    path = HERE / "known_misses" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}
