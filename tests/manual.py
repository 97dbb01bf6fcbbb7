"""Finds the commands in the docs. `make docs` runs it, to bring their output up to date."""

import re
import subprocess
import sys
from pathlib import Path

from program import BUILD, OFFLINE, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# "$ dryfit ...", perhaps continued, and its output up to the end of the block.
SHOWN = re.compile(r"^\$ ((?:build/)?dryfit (?:.*\\\n)*.*)\n((?s:.*?))^```", re.M)


def output_of(command):
    env = OFFLINE | {"PATH": f"{BUILD}:{Path(sys.executable).parent}"}
    done = subprocess.run(
        ["/bin/sh", "-c", command], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert done.returncode in (0, 1), done.stderr
    return done.stdout.lstrip("\n")


def is_dry_run(command):
    return re.match(r"\S+ run .* -- ", command) is not None


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(
            SHOWN.sub(lambda shown: f"$ {shown[1]}\n{output_of(shown[1])}```", page.read_text())
        )
