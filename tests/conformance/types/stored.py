"""The types' jobs and what the real libraries did with them, so that tests need neither.

The first line has the releases. Each other is a job, or says why a type has none.
"""

import json

from conformance import recorded

PATH = recorded.FOLDER / "types.jsonl"
FORMAT = 1


def read(path=PATH):
    """The releases, and each type's rows."""
    if not path.exists():
        return None, {}
    head, *rows = map(json.loads, path.read_text().splitlines())
    assert head["format"] == FORMAT, "record it again"
    by_type = {}
    for row in rows:
        by_type.setdefault(row["type"], []).append(row)
    return head["releases"], by_type


def write(releases, by_type, path=PATH):
    lines = [{"format": FORMAT, "releases": releases}]
    lines += [row for _, rows in sorted(by_type.items()) for row in rows]
    unfinished = path.with_suffix(".part")
    unfinished.write_text("".join(json.dumps(x, separators=(",", ":")) + "\n" for x in lines))
    unfinished.replace(path)


def jobs(rows):
    return [row for row in rows if "measured" in row]
