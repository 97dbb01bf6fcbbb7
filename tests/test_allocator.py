"""The model of the caching allocator against the real one, to the byte."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import vgpu
from program import BUILD

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parent
MIB = 1 << 20
# Large even where the capacity is small: an expandable segment has addresses for 9/8 of the card,
# and running out of them is not modelled.
CARD_SIZE = 80 << 30

CONFS = [
    "",
    "expandable_segments:True",
    "max_split_size_mb:32",
    "max_split_size_mb:21,max_non_split_rounding_mb:50",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:[2:8,16:2,32:0,>:16]",
    "large_segment_size_mb:48",
    "garbage_collection_threshold:0.001",
    "expandable_segments:True,large_segment_size_mb:12,roundup_power2_divisions:16",
    "expandable_segments:True,max_split_size_mb:64",
]
# The most that a scenario keeps alive: from about half of the small capacity to more than all.
BUDGETS = [mib * MIB for mib in range(500, 1100, 50)]
SMALL_CAPACITY = 1001 * MIB


def record(capacity, folder):
    """PyTorch's own results for every scenario, by configuration."""
    scenarios = [
        {"conf": conf, "seed": seed, "steps": 1000, "budget": budget}
        for conf in CONFS
        for seed, budget in enumerate(BUDGETS)
    ]
    for number, scenario in enumerate(scenarios):
        scenario["snapshot"] = str(folder / f"{number}.pickle")
    card = vgpu.Card("Test GPU", CARD_SIZE, 80, 108, outside=CARD_SIZE - capacity)
    output = subprocess.check_output(
        [sys.executable, TESTS / "allocator_workload.py"],
        input=json.dumps(scenarios).encode(),
        env=vgpu.environment(card, folder),
    )
    runs = {conf: [] for conf in CONFS}
    for scenario, counters in zip(scenarios, json.loads(output), strict=True):
        runs[scenario["conf"]].append((scenario["snapshot"], counters))
    return runs


@pytest.fixture(scope="module")
def roomy_runs(tmp_path_factory):
    return record(CARD_SIZE, tmp_path_factory.mktemp("roomy"))


@pytest.fixture(scope="module")
def cramped_runs(tmp_path_factory):
    return record(SMALL_CAPACITY, tmp_path_factory.mktemp("cramped"))


def replayed(snapshot, *capacity):
    """The model's results, in the form of PyTorch's."""
    command = [BUILD / "tests" / "replay_snapshot", snapshot, *map(str, capacity)]
    result = json.loads(subprocess.check_output(command))
    assert result.pop("recorded")["peak_reserved"] == result["peak_reserved"]
    if oom := result["oom"]:
        assert oom.pop("as_recorded")
        oom["printed"] = f"{oom.pop('requested') / MIB:.2f} MiB"
    return result


@pytest.mark.parametrize("conf", CONFS)
def test_peaks_match_with_room_to_spare(roomy_runs, conf):
    for snapshot, counters in roomy_runs[conf]:
        assert replayed(snapshot) == counters


@pytest.mark.parametrize("conf", CONFS)
def test_retries_and_failures_match_on_a_full_card(cramped_runs, conf):
    runs = cramped_runs[conf]
    assert any(counters["oom"] for _, counters in runs)
    assert any(counters["retries"] > bool(counters["oom"]) for _, counters in runs)
    for snapshot, counters in runs:
        assert replayed(snapshot, SMALL_CAPACITY) == counters


@pytest.mark.parametrize("conf", CONFS)
def test_a_snapshot_reveals_a_capacity_that_reproduces_it(cramped_runs, conf):
    for snapshot, counters in cramped_runs[conf]:
        assert replayed(snapshot) == counters
