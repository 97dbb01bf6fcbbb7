"""`plan` against peaks measured on real cards."""

import program
import published_runs


def test_mean_error_of_peak_allocated_is_within_the_target(corpus):
    rows = published_runs.compare_all(corpus)
    assert published_runs.mean_error(rows, "allocated") <= 0.015


def test_the_accuracy_page_holds_todays_table(corpus):
    page = (program.ROOT / "docs" / "accuracy.md").read_text()
    assert "\n".join(published_runs.table(published_runs.compare_all(corpus))) in page
