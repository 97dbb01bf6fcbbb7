"""Verdicts, fixes and maxima for batches that vary in length."""

import pytest

from conformance import varied
from program import plan, report
from sampling import sample

JOB = (
    "--model meta-llama/Llama-3.2-1B --gpu rtx4090 --lora_r 16 --bf16 --batch_size 4 "
    "--gradient_checkpointing"
)
EXPANDABLE = "expandable_segments:True"
RECORDED = {row["seed"]: row for row in varied.recorded()}


def maximum(**settings):
    return report("fit", JOB, maximize="length", **settings)


def test_the_maximum_of_a_fixed_length_is_tight_and_keeps_its_peaks():
    length = maximum(fixed_length=True)["maximum"]["value"]
    fixed, real = plan(JOB, max_length=length, fixed_length=True), plan(JOB, max_length=length)
    assert (fixed["verdict"], real["verdict"]) == ("fits", "tight")
    for figure in ("allocated_bytes", "reserved_bytes"):
        assert real["peak"][figure] == fixed["peak"][figure]
    assert real["peak"]["range_bytes"][1] > real["capacity_bytes"]
    assert real["oom"]["shape"] == [4, length, 128256]
    assert any(EXPANDABLE in warning for warning in real["warnings"])
    assert plan(JOB, max_length=length, alloc_conf=EXPANDABLE)["verdict"] == "fits"


def test_packed_text_does_not_vary():
    assert maximum(packing=True)["maximum"] == maximum(fixed_length=True, padded=False)["maximum"]


def test_a_maximum_fits_and_says_what_expandable_segments_would_allow():
    found = maximum()
    length = found["maximum"]["value"]
    assert plan(JOB, max_length=length)["verdict"] == "fits"
    assert plan(JOB, max_length=length + 1)["verdict"] == "tight"
    (note,) = [warning for warning in found["warnings"] if EXPANDABLE in warning]
    longer = int(note.split()[-1].rstrip("."))
    assert longer > 1.2 * length
    assert plan(JOB, max_length=longer, alloc_conf=EXPANDABLE)["verdict"] == "fits"


def test_expandable_segments_are_not_offered_where_pytorch_lacks_them():
    assert not any(EXPANDABLE in warning for warning in maximum(torch_version="2.0")["warnings"])


def test_a_job_that_only_the_variation_fails_gets_fixes_that_hold():
    length = maximum(fixed_length=True)["maximum"]["value"]
    fixes = report("fit", JOB, max_length=length)["fixes"]
    assert fixes
    for fix in fixes:
        assert plan(" ".join(fix["args"]))["verdict"] == "fits"


def settings_of(row, folder):
    *_, settings = varied.prepare(row["seed"], folder)
    return varied.on_card(settings, row["room_bytes"]) | row["releases"]


@pytest.mark.parametrize("seed", sample(RECORDED, *range(0, len(RECORDED), 5)))
def test_the_maximum_is_the_one_that_the_real_trainer_ran(seed, tmp_path):
    """After a change to the simulator or the rule, `python -m conformance.varied` records anew."""
    row = RECORDED[seed]
    value = varied.maximum(settings_of(row, tmp_path), row["maximized"]) or 0
    assert value == pytest.approx(row["varied"]["value"], rel=0.02)
    assert not varied.died(row["varied"])


@pytest.mark.parametrize("seed", [s for s, row in RECORDED.items() if varied.died(row["fixed"])])
def test_what_killed_the_real_trainer_is_never_promised(seed, tmp_path):
    row = RECORDED[seed]
    value = {varied.SETTINGS[row["maximized"]]: row["fixed"]["value"]}
    assert plan(**settings_of(row, tmp_path) | value, suggest_fix=False)["verdict"] == "tight"
