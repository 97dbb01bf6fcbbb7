"""The stand-in for vLLM, through the real TRL. vLLM itself is not installed."""

import pytest

import dry
from dry import SCRIPTS
from sampling import thorough

MIB = 1 << 20
TRAINER = "max_completion_length=128 use_vllm=true"
COLOCATE = f"{TRAINER} 'vllm_mode=\"colocate\"' vllm_max_model_length=1024"


def train(folder, model, options, gpu="rtx4090", kind="grpo"):
    command = f"python {SCRIPTS}/online.py {kind} {model} {options}"
    return dry.report(folder, f"--gpu {gpu} --steps 2", command)


def share_of(result):
    return next(share for share in result["breakdown"] if share["name"] == "vLLM")


def test_its_share_is_a_part_of_the_report(tmp_path, small_llama):
    result = train(tmp_path, small_llama, f"{COLOCATE} vllm_gpu_memory_utilization=0.4")
    assert (result["verdict"], dry.assumed(result)["vllm"]) == ("fits", "stand-in")
    share = share_of(result)
    assert share["bytes"] == pytest.approx(0.4 * result["capacity_bytes"], abs=4 * MIB)
    weights = result["parameters"]["total"] - result["parameters"]["trainable"]
    assert dry.shares(share, "parts")["weights"] == 2 * weights
    assert result["peak"]["phase"] != "loading"  # it is held while the model trains
    assert "words [128]" in result["log"] and result["run"]["batches"][-1] == [8, 256]


@thorough
def test_sleep_gives_the_share_back_while_the_model_trains(tmp_path, small_llama):
    options = f"{COLOCATE} vllm_gpu_memory_utilization=0.8 per_device_train_batch_size=128"
    options += " gradient_checkpointing=false"
    awake = train(tmp_path, small_llama, options)
    assert awake["verdict"] == "oom" and awake["oom"]["phase"] != "loading"
    asleep = train(tmp_path, small_llama, f"{options} vllm_enable_sleep_mode=true")
    assert asleep["verdict"] == "fits"
    assert share_of(asleep)["bytes"] == pytest.approx(share_of(awake)["bytes"], abs=4 * MIB)


@thorough
def test_its_share_must_be_free_at_the_start(tmp_path, small_llama):
    options = f"{COLOCATE} vllm_gpu_memory_utilization=0.99 vllm_enable_sleep_mode=true"
    result = train(tmp_path, small_llama, options)
    assert (result["verdict"], result["oom"]["phase"]) == ("oom", "loading")


@thorough
def test_a_share_too_small_for_the_longest_sequence_never_fits(tmp_path, small_llama):
    options = f"{TRAINER} 'vllm_mode=\"colocate\"' vllm_gpu_memory_utilization=0.05"
    result = train(tmp_path, small_llama, options, kind="rloo")
    assert dry.doubted(result) == ["vllm_gpu_memory_utilization"]
    assert "would refuse" in result["unsure"][0]["why"]


@thorough
def test_a_server_is_not_needed(tmp_path, small_llama):
    result = train(tmp_path, small_llama, f"{TRAINER} 'vllm_mode=\"server\"'")
    assert (result["verdict"], dry.assumed(result)["vllm"]) == ("fits", "server")
    assert "vLLM" not in dry.shares(result) and "words [128]" in result["log"]
