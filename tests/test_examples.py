"""The scripts in examples/ die on their cards and fit after their fixes, with no weights."""

import pytest

import dry
import hollow
from conformance.jobs import catalog_config
from dry import EXAMPLES

pytestmark = pytest.mark.slow

CASES = {
    "gte_qwen2": (
        "Alibaba-NLP/gte-Qwen2-7B-instruct",
        "h100",
        "1.76GiB",
        "python",
        "--mini_batch_size 8",
        2_523_136,
    ),
    "longlora": (
        "meta-llama/Llama-2-7b-chat-hf",
        "8xA100-40GB",
        "2.57GiB",
        "torchrun --nproc_per_node 8",
        "--qlora",
        139_730_944,
    ),
    "donut": (None, "t4", "1.17GiB", "python", "--image_size 1920 1280", 200_410_232),
}


@pytest.mark.parametrize("name", CASES)
def test_it_dies_and_then_fits(tmp_path, mock_hub, name):
    model, gpu, outside, launcher, fix, trainable = CASES[name]
    if model:
        mock_hub.models[model] = hollow.write_model(tmp_path / "served", catalog_config(model))
    flags, command = f"--gpu {gpu} --outside_memory {outside}", f"{launcher} {EXAMPLES}/{name}.py"
    broken = dry.report(tmp_path, flags, command, **mock_hub.variables)
    assert (broken["verdict"], broken["parameters"]["trainable"]) == ("oom", trainable)
    assert (
        dry.report(tmp_path, flags, f"{command} {fix}", **mock_hub.variables)["verdict"] == "fits"
    )
