import os
from pathlib import Path

import pytest


@pytest.fixture
def corpus():
    """Other people's configs and measurements, which are not part of this repository."""
    if "DRYFIT_CORPUS" not in os.environ:
        pytest.skip("DRYFIT_CORPUS is not set")
    return Path(os.environ["DRYFIT_CORPUS"])
