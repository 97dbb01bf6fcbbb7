"""The package gives what the command does, from settings or from live objects."""

import json
import subprocess
import sys

import peft
import pytest
import torch
import transformers

import dry
import dryfit
import program
from conformance.jobs import catalog_config
from sampling import thorough

pytestmark = pytest.mark.slow

MODEL = "meta-llama/Llama-3.1-8B"
JOB = {"gpu": "rtx4090", "lora_r": 16, "batch_size": 2, "max_length": 4096}


def hollow_model(name, **options):
    config = transformers.AutoConfig.for_model(**catalog_config(name))
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, **options)


def test_results_are_typed_and_equal_the_commands():
    planned = dryfit.plan(MODEL, **JOB, lora_target_modules=["q_proj", "v_proj"])
    assert planned.json["peak"] == program.plan(model=MODEL, **JOB)["peak"]
    assert (planned.fits, planned.oom.phase) == (False, "forward")
    assert sum(planned.breakdown.values()) == planned.peak.device_bytes
    assert str(planned).startswith("Does not fit")

    found = dryfit.fit(MODEL, **JOB, lock=["optim", "gpu"])
    assert found.json == program.report("fit", "--lock optim,gpu", model=MODEL, **JOB)
    assert dryfit.plan(found.best.args).peak == found.best.peak
    assert dryfit.Fixes.from_json(json.loads(json.dumps(found.json))).fixes == found.fixes


def test_bad_input_is_a_value_error():
    with pytest.raises(ValueError, match="Did you mean --max_length"):
        dryfit.plan(MODEL, max_lenght=8)


def test_planning_needs_no_pytorch():
    code = "import sys, dryfit; dryfit.plan('gpt2'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_live_model_and_its_arguments_are_the_same_job(tmp_path):
    adapters = peft.LoraConfig(r=32, lora_dropout=0.1, target_modules=["q_proj", "down_proj"])
    model = peft.get_peft_model(hollow_model(MODEL, attn_implementation="eager"), adapters)
    model.base_model.model.model.norm.requires_grad_(True)
    dryfit.apply(model, checkpoint_blocks=3)
    options = {
        "per_device_train_batch_size": 3,
        "optim": "adafactor",
        "per_device_eval_batch_size": 5,
    }
    arguments = transformers.TrainingArguments(tmp_path, eval_strategy="epoch", **options)
    planned = dryfit.plan(model, arguments, gpu="h100", max_length=900)
    flags = "--lora_r 32 --lora_dropout 0.1 --lora_target_modules q_proj,down_proj --gpu h100 "
    flags += "--attn_implementation eager --trainable_modules model.norm --checkpoint_blocks 3"
    assert (
        planned.json["peak"] == program.plan(flags, model=MODEL, max_length=900, **options)["peak"]
    )
    assert planned.parameters.trainable == model.get_nb_trainable_parameters()[0]


def tiny_trainer(folder, check):
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2)
    data = [{"input_ids": [5] * 64, "labels": [5] * 64}] * 8
    arguments = transformers.TrainingArguments(
        folder, max_steps=1, report_to=[], save_strategy="no"
    )
    return transformers.Trainer(
        transformers.GPT2LMHeadModel(config), arguments, train_dataset=data, callbacks=[check]
    )


def test_the_callback_stops_a_doomed_job_and_lets_another_train(tmp_path):
    trainer = tiny_trainer(tmp_path, dryfit.FitCheck(gpu="400MiB"))
    with pytest.raises(dryfit.DoesNotFit, match="Cheapest fix") as stopped:
        trainer.train()
    assert trainer.state.global_step == 0
    assert stopped.value.plan.oom.shape[-1] == 50257

    trainer = tiny_trainer(tmp_path, dryfit.FitCheck(gpu="t4"))
    trainer.train()
    assert trainer.state.global_step == 1


@thorough
def test_the_callback_finds_the_card_and_a_quantised_model(tmp_path, small_llama):
    command = dry.script(
        tmp_path,
        f"""
        import dryfit, peft, torch, transformers
        nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype="bfloat16")
        load = transformers.AutoModelForCausalLM.from_pretrained
        model = load("{small_llama}", quantization_config=nf4)
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
        data = [dict(input_ids=[5] * 900, labels=[5] * 900)] * 64
        check = dryfit.FitCheck()
        check.on_step_begin = lambda *_, **__: print("planned", check.plan.peak.allocated_bytes)
        arguments = transformers.TrainingArguments("out", bf16=True, report_to=[])
        transformers.Trainer(model, arguments, train_dataset=data, callbacks=[check]).train()
        """,
    )
    result = dry.report(tmp_path, "--gpu rtx4090", command)
    allocated = result["log"].split("planned ")[1].split()[0]
    assert int(allocated) == pytest.approx(result["peak"]["allocated_bytes"], rel=0.01)


def test_the_manuals_example_runs():
    page = (program.ROOT / "docs" / "python.md").read_text()
    code = page.split("```python\n")[1].split("```")[0]
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Same training" in done.stdout
