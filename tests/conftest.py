import os
from pathlib import Path

import pytest

from conformance.jobs import catalog_config
from mock_hub import MockHub

# The workers have a core each, and PyTorch's idle threads would spin on the others'.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def corpus():
    """Other people's configs and measurements, which are not part of this repository."""
    if "DRYFIT_CORPUS" not in os.environ:
        pytest.skip("DRYFIT_CORPUS is not set")
    return Path(os.environ["DRYFIT_CORPUS"])


@pytest.fixture
def mock_hub():
    with MockHub() as hub:
        yield hub
        hub.shutdown()


@pytest.fixture(scope="session")
def small_llama(tmp_path_factory):
    """Llama 3.2 1B's widths with two layers, in a folder."""
    import hollow  # imports PyTorch, which the quick tests do without

    config = catalog_config("meta-llama/Llama-3.2-1B", layers=2)
    return hollow.write_model(tmp_path_factory.mktemp("llama"), config)
