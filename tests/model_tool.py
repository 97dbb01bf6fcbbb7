"""Runs build/tests/show_model, which prints what dryfit reads from a model's config."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
TOOL = ROOT / "build" / "tests" / "show_model"
# Nothing of the user's cache, token or network reaches a test.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HOME": os.devnull}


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
