"""What a card's row changes in an answer. tests/unit/device_test.cpp has the names."""

import json

import pytest

import program
from program import ROOT, plan

GIB = 1 << 30
ROWS = {row["id"]: row for row in json.loads((ROOT / "data" / "devices.json").read_text())}
SMALL = "--model Qwen/Qwen3-0.6B --bf16 --batch_size 1 --max_length 1024"
LORA = "--lora_r 16 --bf16 --batch_size 1 --gradient_checkpointing"


def outside(planned):
    return program.share(planned, "outside PyTorch")["bytes"]


def test_every_capacity_has_a_source_or_says_that_it_has_none():
    for name, row in ROWS.items():
        unverified = "capacity" in row.get("unverified", [])
        assert row["source"].startswith("no log") == unverified, name


@pytest.mark.parametrize(
    ("model", "gpu"), [("Qwen/Qwen3-4B", "RTX 4060 Laptop"), ("Qwen/Qwen3-14B", "RX 7900 XT")]
)
def test_fit_offers_a_mainstream_card_of_the_same_maker(model, gpu):
    fixes = program.report("fit", LORA, model=model, gpu=gpu, max_length=512)["fixes"]
    offered = {change["to"] for fix in fixes for change in fix["changes"]} & ROWS.keys()
    assert offered
    for name in offered:
        assert ROWS[name]["mainstream"]
        assert (ROWS[name].get("runtime") == "rocm") == gpu.startswith("RX")


def test_a_dgx_spark_gains_nothing_by_offloading():
    job = "--model Qwen/Qwen3-8B --bf16 --batch_size 1 --zero_stage 2 --offload_optimizer cpu"
    assert plan(job, gpu="h100")["verdict"] == "fits"
    assert plan(job, gpu="DGX Spark")["verdict"] == "oom"
    assert plan(LORA, model="Qwen/Qwen3-8B", gpu="DGX Spark")["verdict"] == "fits"


def test_a_radeon_with_no_fused_attention_keeps_the_scores():
    def peak(gpu, **settings):
        return plan(SMALL, gpu=gpu, **settings)["peak"]["allocated_bytes"]

    assert peak("rx7800xt") > peak("rx7900xtx") + GIB
    assert peak("rx7800xt", sdpa_backend="flash") == peak("rx7900xtx", sdpa_backend="flash")


def test_an_engine_starts_nccl_on_one_card():
    alone = outside(plan(SMALL, gpu="a6000"))
    assert alone < 0.4 * GIB
    assert 0.75 * GIB < outside(plan(SMALL, gpu="a6000", zero_stage=2)) < 1.2 * GIB
