"""`plan` and `run` against peaks measured on real cards."""

import json

import pytest

import program
import published_runs


def test_mean_error_of_peak_allocated_is_within_the_target(corpus):
    rows = published_runs.compare_all(corpus)
    assert published_runs.mean_error(rows, "allocated") <= 0.015


def test_the_accuracy_page_holds_todays_table(corpus):
    page = (program.ROOT / "docs" / "accuracy.md").read_text()
    assert "\n".join(published_runs.table(published_runs.compare_all(corpus))) in page


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["qwen2.5-1.5b-instruct-qlora-sdpa-b2-s1024", "smollm2-1.7b-lora-eager-b4-s1024"]
)
def test_a_dry_run_gives_a_real_t4s_peak(corpus, name):
    runs = map(json.loads, (corpus / "measured-runs.jsonl").read_text().splitlines())
    run = next(run for run in runs if run["id"].endswith(name))
    assert abs(published_runs.compare(run, published_runs.dry_run_peak).error("allocated")) <= 0.005
