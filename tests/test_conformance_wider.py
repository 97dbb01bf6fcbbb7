"""One job of each other family, trainer and strategy. `make conformance` runs them all."""

import pytest

from conformance import compare, fixes, wider_jobs
from oracle.client import Oracle
from sampling import sample

pytestmark = pytest.mark.slow

CASES = [
    *map(wider_jobs.family_case, range(len(wider_jobs.FAMILIES))),
    *map(wider_jobs.framework_case, range(len(wider_jobs.TRAINERS))),
    *map(wider_jobs.sharded_case, range(len(wider_jobs.STRATEGIES))),
    *map(wider_jobs.applied_case, [*range(6), 21]),  # the last has an fp32 buffer under ZeRO
]
# Leaves out most of `dryfit.apply`, and the jobs that take longest.
SAMPLED = [*range(11), 12, 14, 15, 16, 18, 20, 21, 22]


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    with Oracle(tmp_path_factory.mktemp("oracle")) as running:
        yield running


@pytest.mark.parametrize("case", sample(CASES, *SAMPLED), ids=lambda case: case.name)
def test_plan_matches_the_real_libraries(oracle, case, tmp_path):
    result = compare.compare(oracle, case, tmp_path)
    assert result.planned["parameters"] == result.measured["parameters"]
    assert abs(result.error("allocated")) <= result.tolerance, result.parting
    assert result.same_outcome


@pytest.mark.parametrize("seed", sample(range(len(fixes.MAKERS)), 1))
def test_a_top_fix_runs(oracle, seed, tmp_path):
    row, ran = fixes.confirm(oracle, seed, tmp_path)
    assert ran, row
