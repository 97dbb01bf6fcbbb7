"""The shipped programs against what the real libraries did with each type's seeded jobs."""

import json
import os
import re
import subprocess
import sys
from unittest import mock

import pytest

from conformance.types import (
    judging,
    on_the_spot,
    settings,
    shipping,
    stored,
    with_images,
    with_kernels,
)
from program import ROOT, plan, report

RELEASES, ROWS = stored.read()
SHIPPED = {path.stem: path.read_text() for path in sorted(shipping.PROGRAMS.glob("*.txt"))}
TABLE = re.findall(r"^\| `(\S+)` \|.*\| (\d+) of \d+ \|", shipping.PAGE.read_text(), re.MULTILINE)


def test_the_table_lists_what_is_shipped():
    assert [name for name, _ in TABLE] == sorted(SHIPPED)


def test_enough_is_shipped():
    assert len(SHIPPED) >= 150
    assert set(settings.COMMONEST.split()[:20]) <= SHIPPED.keys()
    assert sum(map(with_images.are_recorded, SHIPPED.values())) >= 10
    assert sum(map(len, SHIPPED.values())) <= 10_000_000


@pytest.mark.parametrize(("name", "conforming"), TABLE)
def test_no_job_of_a_shipped_type_is_planned_wrongly(name, conforming, tmp_path):
    takes_images = with_images.are_recorded(SHIPPED[name])
    rows = [row for row in stored.jobs(ROWS[name]) if takes_images or not with_images.has_them(row)]
    # This also puts a program in the place of a hand-written family.
    with mock.patch.dict(os.environ, DRYFIT_PROGRAMS=str(shipping.PROGRAMS)):
        outcomes = [judging.judge(row, RELEASES, tmp_path) for row in rows]
    assert [f"{x.row['name']}: {x}" for x in outcomes if x.result and not x.conforms] == []
    assert sum(x.conforms for x in outcomes) == int(conforming)


def test_the_fused_kernels_ran_in_whole_models():
    fused = [
        row for rows in ROWS.values() for row in stored.jobs(rows) if with_kernels.has_them(row)
    ]
    scans = {scan for row in fused for scan in with_kernels.SCANS.findall(SHIPPED[row["type"]])}
    assert len(scans) == 3


MISSES = json.loads(shipping.MISSES.read_text())


def test_the_table_lists_the_known_misses():
    unsure = re.findall(r"^\| `(\S+)` \|.*\| unsure \|$", shipping.PAGE.read_text(), re.MULTILINE)
    assert unsure == sorted(MISSES.keys() - SHIPPED.keys())


@pytest.mark.parametrize("name", sorted(name for name in MISSES if "text" in MISSES[name]))
def test_a_type_that_is_known_to_miss_is_never_said_to_fit(name, tmp_path):
    # Any program will do under its name.
    (tmp_path / f"{name}.txt").write_text(SHIPPED["llama"].replace("type llama", f"type {name}", 1))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": name, "num_hidden_layers": 1}))
    job = {"model": tmp_path, "gpu": "h100", "max_length": 64}
    with mock.patch.dict(os.environ, DRYFIT_PROGRAMS=str(tmp_path)):
        doubted, vouched = plan(**job), plan(**job, ignore="model_type")
    assert (doubted["verdict"], vouched["verdict"]) == ("tight", "fits")
    assert MISSES[name]["text"] in doubted["unsure"][0]["why"]


def test_the_programs_are_compiled_in():
    assert SHIPPED.keys() <= set(report("models")["model_types"])


@pytest.mark.parametrize("levers", ["", "--gradient_checkpointing --attn_implementation eager"])
def test_the_fuzzers_seed_runs(levers, tmp_path):
    (tmp_path / "toy.txt").write_text((ROOT / "tests" / "fuzz" / "toy_program.txt").read_text())
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "toy", "num_hidden_layers": 2}))
    with mock.patch.dict(os.environ, DRYFIT_PROGRAMS=str(tmp_path)):
        assert plan(levers, model=tmp_path, gpu="h100", max_length=8)["verdict"] == "fits"


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("name", ["gemma4_text", "falcon_h1"])  # sizes by layer; an infinity
def test_a_recording_from_a_jobs_own_config_conforms(name, tmp_path):
    command = [sys.executable, "-m", "conformance.types", "spot", name, "--programs", tmp_path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True)
    row = stored.jobs(ROWS[name])[0]
    folder = on_the_spot.folder_of(row, tmp_path)
    assert (folder / f"{name}.txt").exists()
    assert shipping.judged_with(folder, row, RELEASES, tmp_path / "job").conforms
