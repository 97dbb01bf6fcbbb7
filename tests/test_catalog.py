"""The catalog's rows, their mirrors, and paths that are named after them."""

import json
from collections import Counter

import pytest

from conformance.types import with_images
from program import ROOT, dryfit, plan, share
from sampling import thorough

ROWS = json.loads((ROOT / "data" / "models.json").read_text())
# As their model cards or names give them, with the tower.
BILLIONS = {
    "deepseek-ai/deepseek-llm-7b-chat": 6.9,
    "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B": 1.78,
    "Qwen/Qwen2.5-VL-3B-Instruct": 3.75,
    "Qwen/Qwen2.5-VL-7B-Instruct": 8.29,
    "Qwen/Qwen2.5-VL-72B-Instruct": 73.4,
    "Qwen/Qwen3-VL-8B-Instruct": 8.77,
    "Qwen/Qwen3.5-2B": 2.21,
    "Qwen/Qwen3.5-4B": 4.54,
    "Qwen/Qwen3.5-9B": 9.41,
    "microsoft/phi-2": 2.78,
    "EleutherAI/pythia-1b-deduped": 1.01,
    "stabilityai/stablelm-base-alpha-3b": 3.64,
}


def weights(model, **settings):
    return share(plan(model=model, gpu="h100", batch_size=1, **settings), "weights")["bytes"]


def test_no_id_is_in_two_rows_and_each_row_names_its_source():
    counts = Counter(name.lower() for row in ROWS for name in row["ids"])
    assert [name for name, count in counts.items() if count > 1] == []
    assert all(row["source"] for row in ROWS)


def test_every_row_of_a_shipped_type_is_listed():
    listed = json.loads(dryfit("models", "--json").stdout)["models"]
    types = {row["model_type"] for row in listed}
    types |= {path.stem for path in (ROOT / "data" / "programs").glob("*.txt")}
    wanted = {row["ids"][0] for row in ROWS if row["config"]["model_type"] in types}
    assert wanted - {row["id"] for row in listed} == set()


@pytest.mark.parametrize(
    ("copy", "original"),
    [
        ("unsloth/Llama-3.2-3B-Instruct", "meta-llama/Llama-3.2-3B-Instruct"),
        ("unsloth/llama-2-7b", "meta-llama/Llama-2-7b-hf"),
        ("LLM-Research/Meta-Llama-3.1-8B-Instruct", "meta-llama/Llama-3.1-8B-Instruct"),
    ],
)
def test_a_mirror_is_planned_as_its_original_and_says_so(copy, original):
    assert weights(copy) == weights(original)
    assert f"copy of {original}" in " ".join(dryfit("plan", copy, "--gpu", "h100").stdout.split())


def test_a_four_bit_mirror_is_a_quantised_checkpoint():
    quantised = {"load_in_4bit": True, "use_bnb_nested_quant": True}
    original = weights("meta-llama/Meta-Llama-3-8B", lora_r=8, **quantised)
    assert weights("unsloth/llama-3-8b-bnb-4bit", lora_r=8) == pytest.approx(original, rel=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "someone/Qwen3-8B",
        "unsloth/Phi-4-mini-instruct",
        "unsloth/Qwen3-8B-GGUF",
        "unsloth/",
        "unsloth/8B",
    ],
)
def test_what_may_differ_from_a_row_is_not_answered_from_it(name):
    assert dryfit("plan", name, "--gpu", "h100").returncode == 2


@pytest.mark.parametrize(
    "path",
    [
        "/models/Qwen3-32B",
        "./qwen3-32b/",
        "$HOME/models/Qwen3-32B",
        "/absent/models--Qwen--Qwen3-32B/snapshots/0123/config.json",
    ],
)
def test_a_missing_path_is_offered_the_model_of_its_name(path):
    done = dryfit("plan", path, "--gpu", "h100")
    assert done.returncode == 2
    assert "Qwen/Qwen3-32B" in done.stderr


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["ids"][0])
def test_a_row_of_a_shipped_type_stays_within_its_guards(row):
    path = ROOT / "data" / "programs" / f"{row['config']['model_type']}.txt"
    job = {"model": row["ids"][0], "max_length": 16, "fixed_length": True, "suggest_fix": False}
    if not path.exists():
        pytest.skip("it is written by hand, or recorded on the spot")
    for batch in (1, 2):  # the second has masks
        assert plan(**job, batch_size=batch, gpu="4TB")["parameters"]["total"] > 0
    if with_images.are_recorded(path.read_text()):
        job |= {"max_length": 4096, "images": 1, "image_size": 448}
        assert "1 image" in plan(**job, batch_size=1, gpu="4TB")["job"]


@thorough
@pytest.mark.parametrize("name", BILLIONS)
def test_rows_have_their_known_size_in_transformers(name):
    import torch
    import transformers

    written = next(row["config"] for row in ROWS if name in row["ids"])
    config = transformers.CONFIG_MAPPING[written["model_type"]].from_dict(written)
    has_tower = "vision_config" in written
    auto = getattr(transformers, f"AutoModelFor{'ImageTextToText' if has_tower else 'CausalLM'}")
    with torch.device("meta"):
        count = auto.from_config(config).num_parameters()
    assert count / 1e9 == pytest.approx(BILLIONS[name], rel=0.005)


@pytest.mark.parametrize("spell", [float, str])
def test_a_recorded_types_counts_may_be_spelled_as_floats_or_texts(spell):
    def respelled(value):
        if isinstance(value, dict):
            return {key: respelled(each) for key, each in value.items()}
        if isinstance(value, list):
            return [respelled(each) for each in value]
        return spell(value) if type(value) is int else value

    written = next(row["config"] for row in ROWS if "Qwen/Qwen3.5-0.8B" in row["ids"])
    assert weights(json.dumps(respelled(written))) == weights(json.dumps(written))
