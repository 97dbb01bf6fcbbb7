"""Keeps `make test` short. What it leaves out, `make test-all` runs."""

import pytest

thorough = pytest.mark.thorough


def sample(cases, *places):
    """Parameters, of which `make test` runs only those at `places`."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=[] if place in places else thorough,
        )
        for place, case in enumerate(cases)
    ]
