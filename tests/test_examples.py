"""The scripts in examples/ die on their cards, and fit with the fix that `dryfit fit` finds."""

import pytest

import cases
import dry
import hollow
import program
from conformance.jobs import catalog_config
from sampling import sample

pytestmark = pytest.mark.slow

# The job, its card, the launcher, the model to serve, and the parameters that it trains.
CASES = {
    "gte_qwen2": (
        cases.GTE_QWEN2,
        "--gpu h100 --outside_memory 1.76GiB",
        "python",
        "Alibaba-NLP/gte-Qwen2-7B-instruct",
        2_523_136,
    ),
    "longlora": (
        cases.LONGLORA,
        "--gpu 8xA100-40GB --outside_memory 2.57GiB",
        "torchrun --nproc_per_node 8",
        "meta-llama/Llama-2-7b-chat-hf",
        139_730_944,
    ),
    "donut": (cases.DONUT, "--gpu 8GB", "python", None, 200_410_232),
}


@pytest.mark.parametrize("name", sample(CASES, 2))
def test_it_dies_and_then_fits_with_the_same_training(tmp_path, mock_hub, name):
    job, card, launcher, model, trainable = CASES[name]
    if model:
        mock_hub.models[model] = hollow.write_model(tmp_path / "served", catalog_config(model))
    command = f"{launcher} {dry.EXAMPLES}/{name}.py"
    broken = dry.report(tmp_path, card, command, **mock_hub.variables)
    assert (broken["verdict"], broken["parameters"]["trainable"]) == ("oom", trainable)

    fix = program.report("fit", f"{job} {card} --fixed_length")["fixes"][0]
    assert fix["effect"] == "same-training"
    for change in fix["changes"]:
        flag = f" --{change['setting']}" + ("" if change["to"] is True else f"={change['to']}")
        if change["setting"] == "alloc_conf":
            card += flag
        elif change["setting"] != "ddp":  # the example has no wrapper to drop
            command += flag
    assert dry.report(tmp_path, card, command, **mock_hub.variables)["verdict"] == "fits"
