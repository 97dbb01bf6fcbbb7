"""`dryfit run` with the libraries that people train with."""

import re
from importlib.metadata import version

import pytest

import dry
import hollow
import program
from dry import SCRIPTS
from sampling import sample, thorough

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "job",
    sample(
        [
            {"bf16": True},
            {
                "lora_r": 64,
                "load_in_4bit": True,
                "optim": "paged_adamw_8bit",
                "gradient_checkpointing": True,
            },
            {"use_liger_kernel": True, "gradient_accumulation_steps": 2},
        ],
        0,
        1,
    ),
    ids=["full", "qlora-paged", "liger"],
)
def test_the_trainer_gives_what_plan_does(tmp_path, small_llama, job):
    job = {"model": small_llama, "per_device_train_batch_size": 2, "max_length": 2048, **job}
    ran = dry.report(
        tmp_path, "--gpu a100", " ".join([f"python {SCRIPTS}/trainer.py", *program.as_flags(job)])
    )
    versions = {f"{name}_version": version(name) for name in ("torch", "transformers")}
    planned = program.plan(**job, **versions, gpu="a100", padded=False, dtype="auto")
    assert ran["parameters"] == planned["parameters"]
    assert ran["run"]["batches"] == [[2, 2048]]
    assert (ran["run"]["saving"], ran["unsure"], ran["warnings"]) == (True, [], [])
    assert ran["peak"]["allocated_bytes"] == pytest.approx(
        planned["peak"]["allocated_bytes"], rel=0.001
    )
    for name in ("weights", "optimizer state", "logits"):
        assert dry.shares(ran).get(name, 0) == pytest.approx(
            dry.shares(planned).get(name, 0), abs=32 << 20
        ), name


@thorough
def test_the_trainers_evaluation_piles_up_logits(tmp_path, small_llama):
    command = f"python {SCRIPTS}/trainer.py --model {small_llama}"
    command += " --eval_samples 128 --eval_strategy steps"
    result = dry.report(tmp_path, "--gpu rtx4090 --skip_ahead", command)
    assert (result["verdict"], result["oom"]["phase"]) == ("oom", "evaluation")
    assert result["run"]["saving"] and result["run"]["steps"] == 3
    assert dry.shares(result)["logits"] > 128 * 512 * 128256 * 2


@pytest.mark.parametrize(
    "flags", sample(["--eval_strategy epoch --eval_delay 2 --num_train_epochs 99", "--do_predict"])
)
def test_the_trainer_evaluates_and_predicts_by_default(tmp_path, small_llama, flags):
    command = f"python {SCRIPTS}/trainer.py --model {small_llama} --eval_samples 128 {flags}"
    command += " --dataloader_num_workers 1 --dataloader_persistent_workers"
    result = dry.report(tmp_path, "--gpu rtx4090", command)
    assert (result["verdict"], result["oom"]["phase"]) == ("oom", "evaluation")
    assert dry.shares(result)["logits"] > 128 * 512 * 128256 * 2


@thorough
def test_a_stream_is_judged_at_the_recipes_cap(tmp_path, small_llama):
    result = dry.report(
        tmp_path, "--gpu h100", f"python {SCRIPTS}/trl_trainers.py stream {small_llama}"
    )
    assert (result["verdict"], result["run"]["batches"][-1]) == ("fits", [2, 3000])


@thorough
def test_trls_sft_trainer_with_a_worst_case(tmp_path, small_llama):
    command = f"python {SCRIPTS}/trl_trainers.py sft {small_llama}"
    seen = dry.report(tmp_path, "--gpu h100", command)
    longest = max(length for _, length in seen["run"]["batches"])
    assert 900 < longest <= 1024  # the one long text, padded as TRL sees fit
    assert (seen["verdict"], seen["method"]) == ("fits", "sft")
    worst = dry.report(tmp_path, "--gpu h100 --max_length 16384", command)
    assert worst["run"]["batches"] == [[2, 16384]]
    assert worst["peak"]["allocated_bytes"] > seen["peak"]["allocated_bytes"] + (2 << 30)


@thorough
def test_trls_dpo_trainer_holds_two_models(tmp_path, small_llama):
    result = dry.report(
        tmp_path, "--gpu h100", f"python {SCRIPTS}/trl_trainers.py dpo {small_llama}"
    )
    assert dry.shares(result)["weights"] == pytest.approx(
        2 * 4 * result["parameters"]["total"], rel=0.001
    )
    assert not result["run"]["evaluation"]
    assert result["method"] == "dpo" and "DPOTrainer" in result["job"]


@thorough
def test_lightning_reaches_validation_and_its_checkpoint(tmp_path):
    result = dry.report(tmp_path, "--gpu t4", f"python {SCRIPTS}/lightning_module.py 1")
    assert result["peak"]["phase"] == "evaluation"
    assert result["run"]["saving"] and result["run"]["steps"] == 3
    assert result["parameters"]["total"] == 1025 * 8192 + 8193 * 10


@pytest.mark.parametrize(
    ("model", "parameters"),
    sample([("resnet50", 25_557_032), ("swin_tiny_patch4_window7_224", 28_288_354)], 0),
)
def test_convolutions_with_dataloader_workers(tmp_path, model, parameters):
    flags = "--gpu t4 --ignore cudnn"  # PyTorch's counter lacks the estimated workspaces
    result = dry.report(tmp_path, flags, f"python {SCRIPTS}/images.py {model}")
    printed = int(re.findall(r"allocated (\d+)", result["log"])[-1])
    # Older releases choose among equal free blocks by address, which a replay cannot know.
    assert result["peak"]["allocated_bytes"] == pytest.approx(printed, rel=0.001)
    assert result["parameters"]["total"] == parameters
    assert result["run"]["batches"] == [[32, 3, 224, 224]]
    assert 1 << 30 < dry.shares(result)["activations"] < 3 << 30


@thorough
def test_every_expert_of_a_mixture_is_trained(tmp_path):
    sizes = {"num_hidden_layers": 2, "hidden_size": 1024, "intermediate_size": 4096}
    hollow.write_model(
        tmp_path / "moe", {"model_type": "mixtral", "torch_dtype": "bfloat16", **sizes}
    )
    result = dry.report(tmp_path, "--gpu a100", f"python {SCRIPTS}/trainer.py --model moe")
    assert dry.assumed(result)["routing"] == "balanced"
    assert dry.shares(result)["optimizer state"] == pytest.approx(
        4 * result["parameters"]["total"], rel=0.01
    )
    # Each token's two experts keep its gate, up and product.
    assert dry.shares(result)["activations"] > 2 * (8 * 512 * 2) * 3 * 4096 * 2
