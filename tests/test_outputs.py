"""What dryfit prints and saves does no harm: it replaces no file unasked, and shows no secret."""

import json
import stat

import pytest

from program import dryfit, plan, report

MODEL = "Qwen/Qwen3-0.6B"
SECRETS = ["hf_EnvEnvEnvEnv", "plainflagvalue", "0123456789abcdef", "inanaddress"]
LINE = (
    f"HF_TOKEN={SECRETS[0]} deepspeed --num_gpus 2 t.py --model_name_or_path {MODEL} --bf16 "
    f"--hub_token {SECRETS[1]} --wandb_api_key={SECRETS[2]} --max_length 2048 "
    f"--data_path https://me:{SECRETS[3]}@example.com/a --deepspeed ds.json"
)
CONFIG = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": {"stage": 2}}
# One lever is left, and it changes both files.
LOCKED = (
    "gpu,deepspeed,max_length,lora_r,optim,use_liger_kernel,chunked_loss,gradient_checkpointing,"
    "offload_activations,attn_implementation"
)
FIT = ["fit", "--gpu", "12GB", "--lock", LOCKED]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run.sh").write_text(LINE.replace("2048", "1024 --per_device_train_batch_size 2"))
    (tmp_path / "ds.json").write_text(json.dumps(CONFIG))
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "precious"),
    [
        ("--write train.py", "train.py"),
        ("--write new.sh", "new.ds.json"),
        ("--html a.html", "a.html"),
    ],
)
def test_a_file_is_replaced_only_by_force(folder, flags, precious):
    (folder / precious).write_text("mine")
    before = set(folder.iterdir())
    words = [*FIT, "--launch", "run.sh", *flags.split()]
    refused = dryfit(*words, cwd=folder)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert f"would replace {precious}. Give another name, or add --force" in refused.stderr
    assert ((folder / precious).read_text(), set(folder.iterdir())) == ("mine", before)
    assert dryfit(*words, "--force", cwd=folder).returncode == 0
    assert (folder / precious).read_text() != "mine"


def test_a_page_does_not_replace_what_the_same_command_wrote(folder):
    done = dryfit(*FIT, "--launch", "run.sh", "--write", "out", "--html", "out", cwd=folder)
    assert done.returncode == 2
    assert (folder / "out").read_text().startswith("HF_TOKEN")


def test_a_copy_keeps_its_originals_mode_and_secrets(folder):
    (folder / "run.sh").chmod(0o700)
    (folder / "ds.json").chmod(0o440)
    dryfit(*FIT, "--launch", "run.sh", "--write", "new.sh", cwd=folder)
    dryfit(*FIT, "--write", "line.sh", "--", (folder / "run.sh").read_text(), cwd=folder)
    for name, mode in [("new.sh", 0o700), ("new.ds.json", 0o440), ("line.sh", 0o600)]:
        assert stat.S_IMODE((folder / name).stat().st_mode) == mode, name
    assert all(secret in (folder / "new.sh").read_text() for secret in SECRETS)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_no_report_shows_a_secret(folder, form):
    line = (folder / "run.sh").read_text()
    (folder / "log").write_text(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.16 GiB"
    )
    for words in (
        [*FIT, *form, "--launch", "run.sh", "--html", "page"],
        [*FIT, *form, "--html", "page", "--", line],
        ["explain", "log", "--gpu", "12GB", *form, "--html", "page", "--", line],
        ["plan", "--model", SECRETS[0], *form],
    ):
        done = dryfit(*words, cwd=folder)
        shown = done.stdout + done.stderr + (folder / "page").read_text()
        assert "REDACTED" in shown
        assert [secret for secret in SECRETS if secret in shown] == [], words


@pytest.mark.parametrize(
    "line",
    [
        "python t.py --use_lora False --lora_r 16",
        "trl sft --lora_r 16 --dtype bfloat16",
        "python src/train.py --stage sft --finetuning_type full",
    ],
)
def test_a_fix_that_turns_lora_on_does_so_in_the_patched_file(tmp_path, line):
    (tmp_path / "run.sh").write_text(
        f"{line} --model_name_or_path {MODEL} --per_device_train_batch_size 1 --bf16 True "
        + ("--cutoff_len 128" if "stage" in line else "--max_length 128")
    )
    job = "--launch run.sh --gpu 3GB"
    found = report("fit", f"{job} --lock gpu,deepspeed,optim --write new.sh", cwd=tmp_path)
    fixed = plan(job.replace("run.sh", "new.sh"), cwd=tmp_path)
    assert "lora_r" in [change["setting"] for change in found["fixes"][0]["changes"]]
    assert "LoRA" in fixed["job"]
    assert fixed["verdict"] == "fits"


def test_a_fix_is_not_offered_where_the_patched_file_would_be_another_job(tmp_path):
    # LLaMA-Factory keeps a checkpoint's fp32, whatever pure_bf16 says.
    config = {"model_type": "llama", "num_hidden_layers": 4, "torch_dtype": "float32"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "job").write_text(
        "model_name_or_path: config.json\ncutoff_len: 64\nper_device_train_batch_size: 1\n"
    )
    flags = "--gpu 4GB --lock gpu,deepspeed,load_in_4bit"
    by_flags = report("fit", f"--model config.json --lora_r 8 --max_length 64 {flags}", tmp_path)
    assert "dtype" in [change["setting"] for change in by_flags["fixes"][0]["changes"]]
    assert report("fit", f"--recipe job {flags}", tmp_path)["fixes"] == []
