"""Calls `dryfit run` from the environment that the tests run in."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

from program import BUILD, ROOT

SCRIPTS = ROOT / "tests" / "scripts"
EXAMPLES = ROOT / "examples"

# A script that trains 2^24 fp32 parameters for ever, in parts that tests rearrange.
SETUP = """
import os, sys, torch
model = torch.nn.Linear(4096, 4096, bias=False).cuda()
optimizer = torch.optim.SGD(model.parameters())
def step(rows=1):
    model(torch.ones(rows, 4096).cuda()).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
FOREVER = "while True: step()\n"


def environment(folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    own = {"PATH": path, "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    return own | variables


def command_for(flags, command):
    return [
        BUILD / "dryfit",
        "run",
        "--timeout=300",
        *shlex.split(flags),
        "--",
        *shlex.split(command),
    ]


def run(folder, flags, command, **variables):
    env = environment(folder, **variables)
    return subprocess.run(
        command_for(flags, command), cwd=folder, env=env, capture_output=True, text=True
    )


def report(folder, flags, command, **variables):
    """The JSON, with the script's own output under "log"."""
    done = run(folder, "--json " + flags, command, **variables)
    assert done.returncode in (0, 1), done.stderr[-4000:]
    result = json.loads(done.stdout)
    assert (done.returncode == 0) == (result["verdict"] == "fits")
    assert sum(share["bytes"] for share in result["breakdown"]) == result["peak"]["device_bytes"]
    return result | {"log": done.stderr}


def script(folder, *parts):
    (folder / "train.py").write_text("".join(map(textwrap.dedent, parts)))
    return "python train.py"


def shares(result, key="breakdown"):
    return {share["name"]: share["bytes"] for share in result[key]}


def assumed(result):
    return {entry["setting"]: entry["value"] for entry in result["assumptions"]}


def doubted(result):
    return [doubt["setting"] for doubt in result["unsure"]]
