"""The replay of CUDA graphs' private pools, against PyTorch's own allocator."""

import json
import subprocess
import sys

import pytest

import vgpu
from dry import SCRIPTS
from program import BUILD
from sampling import sample

pytestmark = pytest.mark.slow

CARD = vgpu.Card("Test GPU", 8 << 30, 80, 108)
PLAIN = "kept recaptured callables"


def replayed_peak(snapshot, capacity):
    command = [BUILD / "tests" / "replay_snapshot", snapshot, capacity]
    result = json.loads(subprocess.check_output(command))
    return None if result["oom"] else result["peak_reserved"]


@pytest.mark.parametrize(
    ("scenarios", "conf"),
    sample([(PLAIN, ""), (PLAIN, "expandable_segments:True"), ("inductor", "")], 0),
)
def test_a_roomy_run_predicts_smaller_cards(tmp_path, scenarios, conf):
    command = [sys.executable, SCRIPTS / "graph_pools.py", tmp_path, *scenarios.split()]
    env = vgpu.environment(CARD, tmp_path) | {"PYTORCH_CUDA_ALLOC_CONF": conf}
    real = json.loads(subprocess.check_output(command, env=env))
    assert real == {
        name: {capacity: replayed_peak(tmp_path / f"{name}.pickle", capacity) for capacity in peaks}
        for name, peaks in real.items()
    }
    if "kept" in real:
        assert None in real["kept"].values()
