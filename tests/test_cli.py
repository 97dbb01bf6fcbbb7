"""The program as a user calls it: reports, exit statuses and refusals."""

import json
import re

import pytest

import program
from program import dryfit

LLAMA = ["plan", "--model", "meta-llama/Llama-3.1-8B"]
SMALL = ["plan", "--model", "Qwen/Qwen3-0.6B", "--batch_size", "1", "--lora_r", "8"]


def test_json_has_the_keys_of_the_contract():
    done = dryfit(*LLAMA, "--gpu", "t4", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (1, "")
    assert (report["schema"], report["verdict"]) == (1, "oom")
    assert report["capacity_bytes"] == program.devices()["t4"]["capacity_bytes"]
    assert report["parameters"] == {"total": 8_030_261_248, "trainable": 8_030_261_248}
    assert set(report["peak"]) == {
        *("allocated_bytes", "reserved_bytes", "device_bytes", "range_bytes", "phase")
    }
    assert {"requested_bytes", "tensor_bytes", "allocated_bytes", "tensor"} < set(report["oom"])
    assert report["oom"]["phase"] == "loading"
    assert sum(share["bytes"] for share in report["breakdown"]) == report["peak"]["device_bytes"]
    assert all(set(entry) == {"setting", "value", "why"} for entry in report["assumptions"])


def test_a_job_that_fits_exits_with_0():
    done = dryfit(*SMALL, "--gpu", "h100")
    assert done.returncode == 0
    assert done.stdout.startswith("Fits: ")


def test_a_tight_job_exits_with_1():
    job = {"model": "Qwen/Qwen3-0.6B", "gpu": "40GB", "alloc_conf": "expandable_segments:True"}
    job |= {"batch_size": 4, "max_length": 1024, "fixed_length": True}
    verdicts = [
        program.plan(**job | {"gpu": f"{mib}MiB"})["verdict"] for mib in range(20000, 30000, 50)
    ]
    assert list(dict.fromkeys(verdicts)) == ["oom", "tight", "fits"]
    tight = job | {"gpu": f"{20000 + 50 * verdicts.index('tight')}MiB"}
    done = dryfit("plan", *program.as_flags(tight))
    assert done.returncode == 1
    assert done.stdout.startswith("Tight: ")


def test_the_host_has_a_verdict_of_its_own():
    job = {"model": "meta-llama/Llama-3.1-8B", "gpu": "2xh100", "batch_size": 1, "bf16": True}
    job |= {"zero_stage": 3, "offload_optimizer": "cpu"}
    roomy = program.plan(**job, host_memory="256GiB")
    assert roomy["verdict"] == "fits"
    # Master weights, two moments and a gradient, in fp32.
    assert 16 <= roomy["host_bytes"] / roomy["parameters"]["total"] <= 20
    done = dryfit("plan", *program.as_flags(job), "--host_memory", "64GiB")
    assert done.returncode == 1
    assert done.stdout.startswith("Does not fit on the host")


def test_logits_pile_up_for_compute_metrics():
    job = {"model": "Qwen/Qwen3-0.6B", "gpu": "h100", "batch_size": 1, "max_length": 512}
    job |= {"do_eval": True, "compute_metrics": True, "eval_samples": 500}
    assert program.plan(**job)["oom"]["phase"] == "evaluation"
    assert program.plan(**job, eval_accumulation_steps=4)["verdict"] == "fits"
    assert program.plan(**job, preprocess_logits_for_metrics=True)["verdict"] == "fits"


def test_an_amd_card_has_the_cuda_rules():
    job = {"model": "Qwen/Qwen3-0.6B", "attn_implementation": "eager"}
    peaks = [program.plan(**job, gpu=gpu)["peak"]["allocated_bytes"] for gpu in ("mi300x", "a100")]
    assert peaks[0] == pytest.approx(peaks[1], rel=1e-3)


def test_without_a_card_it_names_those_that_fit():
    job = {"model": "meta-llama/Llama-3.1-8B", "lora_r": 8, "batch_size": 1}
    report = program.plan(**job)
    assert (report["verdict"], report["capacity_bytes"]) == (None, None)
    assert report["cards"]
    assert all(program.plan(**job, gpu=card)["verdict"] == "fits" for card in report["cards"])


def test_stating_the_assumptions_changes_nothing():
    job = {"model": "Qwen/Qwen3-0.6B", "gpu": "a100", "lora_r": 8, "load_in_4bit": True}
    report = program.plan(**job)
    stated = {entry["setting"]: entry["value"] for entry in report["assumptions"]}
    del stated["outside_memory"]  # a range, until it is stated
    assert program.plan(**job, **stated)["peak"] == report["peak"]


def test_transformers_4_loads_in_fp32():
    def weights(**settings):
        report = program.plan(model="meta-llama/Llama-3.2-1B", gpu="h100", **settings)
        return program.share(report, "weights")["bytes"]

    assert weights(transformers_version="4.57") == pytest.approx(2 * weights(), rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--gpu t4 --bf16", "no bf16 hardware"),
        ("--gpu t4 --dtype fp16 --attn_implementation flash_attention_2", "does not run on the T4"),
        ("--gpu t4 --dtype fp16 --sdpa_backend flash", "flash kernel cannot run"),
        ("--gpu h100 --dtype fp32 --attn_implementation flash_attention_2", "does not take fp32"),
        ("--gpu h100 --fsdp full_shard", "shards nothing"),
        ("--gpu 2xh100 --zero_stage 2", "planned in fp32"),
        ("--gpu h100 --max_length 100000", "fewer than max_length"),
        ("--gpu h100 --optim paged_adamw_32bit --lora_r 128", "paged optimizer state"),
    ],
)
def test_warns_of_what_would_fail_for_another_reason(flags, warning):
    assert re.search(f"^Warning: .*{warning}", dryfit(*SMALL, *flags.split()).stdout, re.M)


def test_an_ordinary_job_gets_no_warning():
    assert program.plan(model="Qwen/Qwen3-0.6B", gpu="h100", batch_size=4)["warnings"] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model meta-llama/Llama-3.1-8", "'meta-llama/Llama-3.1-8B'"),
        ("--gpu rtx409", "rtx4090"),
        ("--gpu 8xh100 --zero_stage 3 --fsdp full_shard", "contradict"),
        ("--deepspeed absent.json", "absent.json: there is no such file"),
        ("--offload_optimizer cpu", "needs --deepspeed"),
        ("--gpu tpu-v3-8 --lora_r 8 --load_in_4bit", "bitsandbytes is not modelled"),
        ("--image_size 224", "is for models that read images"),
        ("--optim adamw_8bt", "adamw_8bit"),
        ("--gradient_checkpoint", "--gradient_checkpointing"),
        ("--batch_size 0", "cannot be '0'"),
        ("--batch_size -1", "cannot be '-1'"),
        ("--max_length 99999999999999999999", "Give a whole number"),
        ("--batch_size 1000000 --max_length 16000000", "petabytes"),
        ("--bf16 --fp16", "contradict"),
        ("--load_in_4bit", "Add --lora_r"),
        ("--lora_dropout 0.1", "needs --lora_r"),
        ("--lora_r 8 --lora_target_modules q_prj", "Did you mean q_proj"),
        ("--global_batch_size 10 --batch_size 4", "is not 4 sequences times"),
        ("--transformers_version 3.5", "is not modelled"),
        ("--alloc_conf expandable_segment:True", "expandable_segments"),
        ("--task masked-lm", "Give --task causal-lm"),
    ],
)
def test_bad_input_exits_with_2_and_says_what_to_do(flags, message):
    done = dryfit(*LLAMA, "--json", *flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"model_type": "llama", "hidden_size": ', "config.json"),
        ('{"model_type": "llama", "num_hidden_layers": 0}', "num_hidden_layers"),
        ('{"model_type": "llama", "num_hidden_layers": 1e12}', "num_hidden_layers"),
        ('{"model_type": "olmo99", "hidden_size": 4096}', "not built in"),
    ],
)
def test_a_broken_or_foreign_config_is_refused(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    done = dryfit("plan", "--model", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_configs_own_attention_replaces_the_default(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2", "attn_implementation": "eager"}')
    eager = program.plan(model=tmp_path)["peak"]
    assert eager == program.plan(model=tmp_path, attn_implementation="eager")["peak"]
    assert eager != program.plan(model=tmp_path, attn_implementation="sdpa")["peak"]


def test_a_page_changes_no_output_and_replaces_only_a_page(tmp_path):
    for _ in range(2):
        assert dryfit(*SMALL, "--html", tmp_path / "report").stdout == dryfit(*SMALL).stdout
    (tmp_path / "train.log").write_text("Killed")
    for path in (tmp_path / "train.log", tmp_path, tmp_path / "absent" / "report.html"):
        done = dryfit(*SMALL, f"--html={path}")
        assert (done.returncode, done.stdout) == (2, "")
        assert "--html" in done.stderr
    assert (tmp_path / "train.log").read_text() == "Killed"


def test_an_unknown_command_gets_the_nearest():
    done = dryfit("paln")
    assert done.returncode == 2
    assert "`dryfit plan`" in done.stderr


def test_every_listed_model_plans_with_its_listed_size():
    models = json.loads(dryfit("models", "--json").stdout)["models"]
    modelled = [model for model in models if model["parameters"]]
    assert len(modelled) >= 40
    for model in modelled:
        report = program.plan(model=model["id"], gpu="h100", fixed_length=True)
        assert report["parameters"]["total"] == model["parameters"], model["id"]


def test_every_listed_device_is_accepted():
    listed = dryfit("devices").stdout
    for name, card in program.devices().items():
        assert name in listed
        planned = program.plan(model="gpt2", gpu=name, fixed_length=True)
        assert planned["capacity_bytes"] == card["capacity_bytes"]
