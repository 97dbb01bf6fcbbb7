"""What `plan` must say of the five public failures."""

import re

import pytest

from cases import DONUT, GAUDI_QA, GEMMA_TPU, GTE_QWEN2, LONGLORA
from program import plan, share

GIB = 1 << 30


def largest_part(planned, name):
    return share(planned, name)["parts"][0]["name"]


def test_longlora_dies_of_fp32_logits_and_zeros_buckets():
    planned = plan(LONGLORA)
    assert planned["verdict"] in ("oom", "tight")
    assert largest_part(planned, "logits") == "fp32"
    assert largest_part(planned, "communication") == "ZeRO bucket"
    assert share(planned, "communication")["bytes"] == pytest.approx(2 * 2e9, rel=0.01)
    assert plan(LONGLORA, max_length=16384)["verdict"] == "fits"
    # The reporter's samples stopped short of the cap, where some orders of lengths run out.
    quantised = f"{LONGLORA} --load_in_4bit --use_bnb_nested_quant"
    assert plan(quantised, max_length=28100)["verdict"] == "fits"
    assert plan(quantised, fixed_length=True)["verdict"] == "fits"
    assert plan(quantised)["verdict"] == "tight"


def test_gaudi_qa_is_not_promised_to_fit_without_checkpointing():
    planned = plan(GAUDI_QA)
    assert planned["parameters"]["total"] == 7_504_932_866
    assert planned["verdict"] != "fits"
    assert planned["estimate"]
    assert plan(GAUDI_QA, gpu="8xgaudi2", gradient_checkpointing=True)["verdict"] == "fits"


def test_gte_qwen2_dies_of_fp32_weights_and_their_copies():
    planned = plan(GTE_QWEN2)
    assert planned["parameters"]["trainable"] == 2_523_136
    assert (planned["verdict"], planned["oom"]["requested_bytes"]) == ("oom", 296 << 20)
    assert largest_part(planned, "weights") == "fp32"
    assert share(planned, "autocast copies")["bytes"] > 11 * GIB
    assert plan(GTE_QWEN2, mini_batch_size=8, outside_memory="1.76GiB")["verdict"] == "fits"


def test_gemma_needs_a_terabyte_a_core_and_a_shorter_length_is_not_enough():
    planned = plan(GEMMA_TPU)
    assert 1 / 1.5 <= planned["peak"]["device_bytes"] / (1.31 * 1024 * GIB) <= 1.5
    assert planned["oom"]["phase"] == "compilation"
    assert plan(GEMMA_TPU, max_length=1024)["verdict"] == "oom"


def test_donut_fits_a_t4_only_with_a_smaller_image():
    assert plan(DONUT)["verdict"] == "oom"
    assert plan(DONUT, image_size="1920x1280", outside_memory="1.17GiB")["verdict"] == "fits"


def test_the_reporters_own_files_give_the_same_jobs(corpus):
    folder = corpus / "five-cases"
    text = (folder / "commands.md").read_text().replace("\\\n", "")
    lines = re.findall(r"^dryfit plan (.*)", text, re.M)
    for line, flags in zip(lines, [LONGLORA, GAUDI_QA, GTE_QWEN2, GEMMA_TPU, DONUT], strict=True):
        theirs, ours = plan(line, cwd=folder), plan(flags)
        assert theirs["verdict"] == ours["verdict"], line
        assert theirs["peak"]["allocated_bytes"] == ours["peak"]["allocated_bytes"], line
