"""Calls the built program."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"

# No test may depend on what this machine has cached, or reach the Hub.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HOME": os.devnull}


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def dryfit(*words):
    command = [BUILD / "dryfit", *map(str, words)]
    return subprocess.run(command, env=OFFLINE, capture_output=True, text=True, timeout=60)


def plan(**settings):
    done = dryfit("plan", "--json", *as_flags(settings))
    if done.returncode not in (0, 1):
        raise ValueError(done.stderr.strip())
    return json.loads(done.stdout)


def devices():
    return {card["id"]: card for card in json.loads(dryfit("devices", "--json").stdout)["devices"]}
