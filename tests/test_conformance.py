"""A part of the conformance jobs. `make conformance` runs them all."""

import statistics

import pytest

from conformance import compare, jobs
from oracle.client import Oracle

pytestmark = pytest.mark.slow

CASES = [jobs.make_case(seed) for seed in range(0, len(jobs.MODELS), 2)]
CASES += jobs.steps_in_backward()[2:3]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("conformance")
    with Oracle(scratch) as oracle:
        return {case.name: compare.compare(oracle, case, scratch / case.name) for case in CASES}


@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_plan_matches_the_real_trainer(results, name):
    result = results[name]
    assert result.planned["parameters"] == result.measured["parameters"]
    assert abs(result.error("allocated")) <= compare.ALLOCATED_TOLERANCE, result.parting
    assert result.same_outcome
    assert result.parting is None


def test_reserved_memory_matches_on_average(results):
    errors = [abs(result.error("reserved")) for result in results.values()]
    assert statistics.mean(errors) <= compare.RESERVED_TOLERANCE


def test_the_jobs_include_both_verdicts(results):
    assert {result.planned["verdict"] for result in results.values()} == {"fits", "oom"}
