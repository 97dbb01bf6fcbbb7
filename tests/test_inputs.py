"""Recipes and launch lines give the job that their flags would."""

import json

import pytest

from program import dryfit, plan

MODEL = "Qwen/Qwen3-0.6B"
ZERO = {
    "zero_optimization": {"stage": 2, "overlap_comm": True, "reduce_bucket_size": "auto"},
    "bf16": {"enabled": "auto"},
    "train_micro_batch_size_per_gpu": "auto",
    "steps_per_print": 10,
}
ZERO_FLAGS = "--zero_stage 2 --overlap_comm --reduce_bucket_size 1048576"
NO_CACHE_REENTRANT = "--use_cache false --use_reentrant"

RECIPES = {
    "trl": (
        f"model_name_or_path: {MODEL}\nuse_peft: true\npacking: false\nlearning_rate: 1e-4",
        "--framework trl --lora_r 16 --lora_dropout 0.05 --max_length 1024 --bf16 --dtype fp32 "
        "--gradient_checkpointing",
    ),
    "axolotl": (
        f"base_model: {MODEL}\nadapter: qlora\nload_in_4bit: true\n"
        "lora_r: 4\nlora_target_linear: true\nbf16: auto\n"
        "sequence_len: 700\nmicro_batch_size: 3\nflash_attention: true\nwandb_project:\n"
        "datasets:\n  - path: mine\n    type: alpaca",
        "--lora_r 4 --lora_target_modules all-linear --load_in_4bit --use_bnb_nested_quant --bf16 "
        "--kbit_upcast others --max_length 704 --batch_size 3 --attn_implementation fa2 "
        "--fp32_embeddings briefly --lora_kernels mlp,qkv,o --enable_input_require_grads "
        "--transformers_version 5.16 --torch_version 2.13 --pad_to_multiple_of 64 "
        "--alloc_conf expandable_segments:True",
    ),
    "llamafactory": (
        f"model_name_or_path: {MODEL}\nstage: sft\nfinetuning_type: full\ncutoff_len: 900\n"
        "bf16: true\nper_device_train_batch_size: 2\ntemplate: qwen",
        "--upcast_trainable --load_on_device --bf16 --max_length 904 --batch_size 2 "
        "--transformers_version 5.6 --torch_version 2.13 --gradient_checkpointing "
        f"{NO_CACHE_REENTRANT}",
    ),
    "torchtune": (
        "model:\n  _component_: torchtune.models.qwen3.qwen3_0_6b_instruct\nbatch_size: 2\n"
        "optimizer:\n  _component_: bitsandbytes.optim.AdamW8bit\ntokenizer:\n  max_seq_len: 300",
        "--framework plain --batch_size 2 --max_length 300 --optim adamw_8bit --padded false "
        "--extra_buffers 40MiB --use_cache false --max_grad_norm 0",
    ),
    "peft": (
        json.dumps(
            {"peft_type": "LORA", "base_model_name_or_path": MODEL, "r": 64}
            | {"target_modules": ["o_proj", "not_in_this_model"], "modules_to_save": None}
        ),
        "--lora_r 64 --lora_target_modules o_proj",
    ),
}


def assert_same(planned, flags):
    expected = plan(f"--model {MODEL} --gpu h100 {flags}")
    for key in ("peak", "parameters", "devices", "strategy", "unknown_settings"):
        assert planned[key] == expected[key], key


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "ds.json").write_text(json.dumps(ZERO))
    (tmp_path / "jobs" / "fsdp.yaml").write_text(
        "distributed_type: FSDP\nmixed_precision: bf16\nnum_processes: 4\nfsdp_config:\n"
        "  fsdp_version: 2\n  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP\n"
    )
    return tmp_path


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(
    ("saved_as", "newline", "space"),
    [("{}", "\n", " "), ("\ufeff# My job\n\n{}\n\n", "\r\n", " "), ("{}", "\r", "\xa0")],
)
def test_a_recipe_has_its_frameworks_defaults(tmp_path, name, saved_as, newline, space):
    text, flags = RECIPES[name]
    (tmp_path / "job").write_bytes(
        saved_as.format(text).replace("\n", newline).replace(" ", space).encode()
    )
    assert_same(plan(recipe=tmp_path / "job", gpu="h100"), flags)


@pytest.mark.parametrize(
    ("launcher", "more", "flags"),
    [
        ("python", "", ""),
        ("torchrun --standalone --nproc-per-node 4", "", "--gpu 4xh100"),
        ("python -m torch.distributed.run --nnodes=2 --nproc_per_node=8", "", "--gpu 16xh100"),
        ("CUDA_VISIBLE_DEVICES=0,3 deepspeed", "--deepspeed ds.json", f"--gpu 2xh100 {ZERO_FLAGS}"),
        (
            "deepspeed --include localhost:1,2,3",
            "--deepspeed ds.json",
            f"--gpu 3xh100 {ZERO_FLAGS}",
        ),
        ("python ../gaudi_spawn.py --world_size 8 --use_mpi", "", "--gpu 8xh100"),
        ("accelerate launch --config_file fsdp.yaml", "", "--gpu 4xh100 --fsdp full_shard"),
        (
            "accelerate launch --config_file fsdp.yaml --num_processes 2",
            "",
            "--gpu 2xh100 --fsdp full_shard",
        ),
        (
            "export PYTORCH_CUDA_ALLOC_CONF='expandable_segments:True'\npython3 -u",
            "--logging_steps 1",
            "--alloc_conf expandable_segments:True",
        ),
    ],
)
def test_a_launch_line_is_read_with_the_files_beside_it(folder, launcher, more, flags):
    line = f'{launcher} train.py \\\n  --model_name_or_path "{MODEL}" --bf16 True \\\n  {more}\n'
    (folder / "jobs" / "run.sh").write_text(line)
    assert_same(plan("--launch jobs/run.sh --gpu h100", cwd=folder), f"--bf16 {flags}")


def test_flags_override_the_line_and_the_line_a_recipe(folder):
    (folder / "job.yaml").write_text(
        f"model_name_or_path: {MODEL}\nmax_length: 100\nper_device_train_batch_size: 1\nbf16: true"
    )
    line = "python t.py --config job.yaml --max_length 200 --per_device_train_batch_size 2"
    planned = plan(f"--gpu h100 --batch_size 3 -- {line}", cwd=folder)
    assert_same(planned, "--bf16 --max_length 200 --batch_size 3")


def test_private_flags_are_listed_and_the_line_is_never_run(folder):
    line = f"python t.py --model_name_or_path {MODEL} --my_trick $(touch ran) --seed 1; touch ran"
    done = dryfit("plan", "--", line, cwd=folder)
    assert "Not known, so not counted: --my_trick. `dryfit run`" in done.stdout
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("line", "stand_in"),
    [
        ("attn_implementation: XFormers", "flash_attention: true"),
        ("attn_implementation: kernels-community/vllm-flash-attn3", "flash_attention: true"),
    ],
)
def test_a_value_with_no_model_is_planned_as_its_like_and_says_so(folder, line, stand_in):
    def planned(last):
        (folder / "job").write_text(
            f"base_model: {MODEL}\nadapter: lora\nlora_r: 4\ntensor_parallel_size: 1\n{last}"
        )
        return plan("--recipe job --gpu h100", cwd=folder)

    assert planned(line)["peak"] == planned(stand_in)["peak"]
    assert f"{line.split()[1].lower()}, which is not modelled" in planned(line)["unsure"][0]["why"]
    assert (planned(line)["verdict"], planned(stand_in)["verdict"]) == ("tight", "fits")


@pytest.mark.parametrize(
    ("recipe", "line", "message"),
    [
        ("output_dir: x\ndeepspeed: gone.json", "", "job: deepspeed names gone.json"),
        ("output_dir: x", "accelerate launch --config_file gone.yaml t.py", "names gone.yaml"),
        ("max_length: long", "", "job: max_length cannot be 'long'"),
        ("output_dir: x\nbf16: true\nfp16: true", "", "bf16 in job and fp16 in job contradict"),
        ('{"bf16": {"enabled": false}}', "python t.py --bf16", "bf16.enabled in job is false"),
        (
            '{"zero_optimization": {"stage": 2}, "train_batch_size": 7}',
            "python t.py --per_device_train_batch_size 2",
            "train_batch_size in job 7 is not 2 sequences",
        ),
        ("output_dir: x", "CUDA_VISIBLE_DEVICES=0 torchrun --nproc_per_node 2 t.py", "only 1"),
        ("base_model: x\nrl: ebft", "", "rl is ebft"),
        ("base_model: x\ntensor_parallel_size: 2", "", "tensor_parallel_size is 2"),
        ("cutoff_len: 9\npipeline_model_parallel_size: 4", "", "asks for tensor, pipeline"),
        ("cutoff_len: 9\ndist_config:\n  name: fsdpturbo", "", "name is fsdpturbo"),
        ("model:\n  _component_: a.qwen3_8b\nppo_epochs: 2", "", "asks for a second model"),
        (
            "model:\n  _component_: a.qwen3_8b\noptimizer_in_bwd: true\nclip_grad_norm: 1",
            "",
            "optimizer_in_bwd in job needs",
        ),
        ("distributed_type: MEGATRON_LM", "", "distributed_type cannot be 'MEGATRON_LM'"),
        ("output_dir: x\nfsdp_config:\n\tversion: 2", "", "not tabs"),
        ("```yaml\noutput_dir: x\n```", "", "Take the ``` lines out"),
        ("colour: blue", "", "job is not a config of"),
        ("max_length: [1", "", "job is not valid YAML: line 1"),
        ("#" * 2_000_000, "", "larger than 1.00 MiB"),
    ],
    ids=range(19),
)
def test_a_missing_file_or_a_contradiction_is_named(folder, recipe, line, message):
    (folder / "job").write_text(recipe)
    launch = ["--", line] if line else []
    done = dryfit("plan", "--model", MODEL, "--recipe", "job", *launch, cwd=folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_every_public_recipe_is_read_whole(corpus):
    folder = corpus / "recipes"
    for entry in map(json.loads, (folder / "index.jsonl").read_text().splitlines()):
        more = {
            **dict.fromkeys(["deepspeed", "accelerate", "peft"], f"--model {MODEL}"),
            "llamafactory": "--deepspeed deepspeed-zero3-auto.json",
        }.get(entry["kind"], "")
        planned = plan(f"--recipe {entry['file']} --gpu h100 {more}", cwd=folder)
        assert planned["unknown_settings"] == [], entry["file"]
        assert (planned["strategy"] or "").startswith("ZeRO") == any(
            word in entry["file"] for word in ("deepspeed", "ds3")
        )
