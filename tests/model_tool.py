"""Runs build/tests/show_model, which prints what dryfit reads from a model's config."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from program import BUILD, OFFLINE

TOOL = BUILD / "tests" / "show_model"


def run(model: str | Path, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run([TOOL, model], env=env, capture_output=True, text=True, timeout=60)


def load(model: str | Path, env: Mapping[str, str] = OFFLINE) -> dict[str, Any]:
    result = run(model, env)
    assert result.returncode == 0, result.stderr
    return dict(json.loads(result.stdout))


def refusal(model: str | Path, env: Mapping[str, str] = OFFLINE) -> str:
    result = run(model, env)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr
