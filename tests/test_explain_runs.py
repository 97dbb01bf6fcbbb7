"""`explain` on what the real PyTorch prints and records, on the virtual GPU."""

import subprocess
import sys

import pytest

import dry
import program
import vgpu
from conformance import round_trip
from oracle.client import Oracle
from sampling import thorough

pytestmark = pytest.mark.slow

LOOP = """
torch.cuda.memory._record_memory_history(stacks="python")
kept = []
for _ in range(6):
    step(rows=512)
    if sys.argv[1] == "leak":
        kept.append(torch.empty(3 << 20, dtype=torch.uint8, device="cuda"))
torch.cuda.memory._dump_snapshot("snapshot.pickle")
"""


@pytest.mark.parametrize("mode", ["leak", "steady"])
def test_a_snapshot_shows_the_line_that_grows(tmp_path, mode):
    dry.script(tmp_path, dry.SETUP, LOOP)
    env = vgpu.environment(vgpu.Card("A card", 8 << 30, 80, 108), tmp_path)
    subprocess.run([sys.executable, "train.py", mode], cwd=tmp_path, env=env, check=True)
    found = program.report("explain", "snapshot.pickle", cwd=tmp_path)
    growth = found["snapshot"]["growth"]
    assert growth["steps"] == 6
    if mode == "steady":
        assert (growth["lines"], found["cause"]) == ([], "not_oom")
        return
    number = (tmp_path / "train.py").read_text().split("kept.append")[0].count("\n") + 1
    assert growth["lines"] == [{"name": f"train.py:{number} <module>", "bytes": 3 << 20}]
    assert found["cause"] == "leak_or_growth"


@thorough
def test_pytorchs_own_message_leads_back_to_the_tensor(tmp_path):
    with Oracle(tmp_path) as oracle:
        trips = [round_trip.make_trip(oracle, seed, tmp_path / str(seed)) for seed in range(4)]
    assert all(trip.places["described"] == 1 for trip in trips), trips
