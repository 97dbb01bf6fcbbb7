"""The finer settings of DDP, ZeRO and FSDP, and sequences and layers that devices share."""

import json
import random
import shlex

import pytest

import program
from conformance.jobs import catalog_config
from conformance.method_jobs import make_case
from program import plan, share

LLAMA = "--model meta-llama/Llama-3.1-8B --bf16 --batch_size 1 --fixed_length"
LONG = f"{LLAMA} --gpu 8xh100 --max_length 32768 --gradient_checkpointing"
RING = """compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
"""
ULYSSES = """compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_processes: 8
deepspeed_config:
  zero_stage: 3
"""
SFT = """model_name_or_path: model
per_device_train_batch_size: 1
max_length: 131072
dtype: bfloat16
use_peft: false
"""


def peak(line, **settings):
    return plan(line, **settings)["peak"]["allocated_bytes"]


def mesh(**sizes):
    return "parallelism_config:\n" + "".join(
        f"  parallelism_config_{name}: {value}\n" for name, value in sizes.items()
    )


def write_model(folder, config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))


def doubted(planned):
    return {doubt["setting"] for doubt in planned["unsure"]}


def warned(planned, words):
    return any(words in warning for warning in planned["warnings"])


def changed(fix):
    return {change["setting"]: change["to"] for change in fix["changes"]}


@pytest.mark.parametrize("seed", range(2))
def test_every_method_settles_under_every_engine(seed, tmp_path):
    methods = ["dpo", "grpo", "kto", "distillation", "rloo", "reward", "orpo"]
    engines = [{"zero_stage": 3}, {"zero_stage": 3, "offload_param": "cpu"}, {"zero_stage": 2}, {}]
    engines += [{"fsdp": "full_shard", "fsdp_version": version} for version in (1, 2)]
    draw = random.Random(seed)
    for place, engine in enumerate(engines):
        for turn in range(len(methods)):
            case = make_case(f"settling {seed} {place}", turn, methods, engine)
            job = case.settings | {"gradient_accumulation_steps": draw.choice([1, 2, 3, 8])}
            job |= draw.choice([{}, {"per_device_eval_batch_size": 4}])
            if job["method"] == "reward" and case.config["model_type"] == "phi":
                continue  # its program has no classifier with one label
            (tmp_path / "config.json").write_text(json.dumps(case.config))
            planned = plan(model=tmp_path, gpu=case.gpu, fixed_length=True, **job)
            assert planned["peak"]["allocated_bytes"] >= share(planned, "weights")["bytes"], job


def test_a_teacher_under_fsdp_is_foreseen_to_fail():
    job = "--model Qwen/Qwen3-0.6B --method distillation --teacher_model Qwen/Qwen3-4B --gpu 2xh100"
    assert warned(plan(f"{job} --fsdp full_shard --fixed_length"), "teacher on the host")
    assert not warned(plan(f"{job} --zero_stage 3 --fixed_length"), "teacher on the host")


def test_the_trainers_sync_each_batch_keeps_gradients_sharded():
    job = f"{LLAMA} --gpu 8xh100 --max_length 1024 --fsdp full_shard"
    job += " --gradient_accumulation_steps 4"
    config = json.dumps({"gradient_accumulation_kwargs": {"sync_each_batch": True}})
    synced = plan(f"{job} -- python train.py --accelerator_config {shlex.quote(config)}")
    assert "accelerator_config" not in str(synced["unsure"])
    assert synced["peak"]["allocated_bytes"] == peak(job, no_sync=False) < peak(job) * 0.75


def test_a_ring_holds_each_devices_part_of_the_activations():
    whole = plan(f"{LONG} --fsdp full_shard")
    ring = plan(f"{LONG} --fsdp full_shard --cp_size 4")
    assert "with context parallelism of 4" in ring["job"]
    assert ring["unsure"] == []
    assert share(ring, "logits")["bytes"] == pytest.approx(
        share(whole, "logits")["bytes"] / 4, rel=0.01
    )
    assert share(ring, "weights") == share(whole, "weights")


def test_a_shared_sequence_of_varied_length_needs_a_mask():
    job = "--model Qwen/Qwen3-0.6B --gpu 2xh100 --bf16 --batch_size 1 --max_length 1024"
    assumed = plan(f"{job} --fsdp full_shard --cp_size 2")["assumptions"]
    values = {one["setting"]: str(one["value"]).lower() for one in assumed}
    assert (values["padded"], values["pad_to_multiple_of"]) == ("true", "4")


def test_the_default_rank_of_a_ring_needs_the_most():
    job = f"{LLAMA} --gpu 4xh100 --max_length 8192 --fsdp full_shard --cp_size 4"
    assert peak(job) == max(peak(job, rank=rank) for rank in range(4))


@pytest.mark.parametrize(
    "engine, sizes, flags",
    [
        (RING, {"cp_size": 4, "dp_shard_size": 2}, "--cp_size 4"),
        (ULYSSES, {"sp_size": 2, "dp_shard_size": 4, "sp_backend": "deepspeed"}, "--sp_size 2"),
        (RING, {"dp_replicate_size": 2, "dp_shard_size": 4}, "--dp_replicate_size 2"),
    ],
)
def test_accelerates_file_is_the_same_job_as_its_flags(engine, sizes, flags, tmp_path):
    (tmp_path / "plain.yaml").write_text(engine)
    (tmp_path / "split.yaml").write_text(engine + mesh(**sizes))
    read = plan(f"{LONG} --recipe {tmp_path}/split.yaml")
    assert read["unsure"] == []
    assert read["peak"] == plan(f"{LONG} --recipe {tmp_path}/plain.yaml {flags}")["peak"]
    assert read["peak"] != plan(f"{LONG} --recipe {tmp_path}/plain.yaml")["peak"]


def test_sizes_that_do_not_make_the_number_of_devices_are_a_doubt(tmp_path):
    (tmp_path / "a.yaml").write_text(RING + mesh(cp_size=2))
    assert doubted(plan(f"{LONG} --recipe {tmp_path}/a.yaml")) == {"dp_shard_size"}


def test_a_global_batch_is_shared_among_groups_of_devices():
    planned = plan(f"{LONG} --fsdp full_shard --cp_size 4 --global_batch_size 16")
    assumed = {one["setting"]: one["value"] for one in planned["assumptions"]}
    assert int(assumed["gradient_accumulation_steps"]) == 8


def test_tensor_parallelism_splits_the_weights_and_counts_them_whole():
    job = f"{LLAMA} --max_length 1024"
    alone, split = plan(job, gpu="h100"), plan(job, gpu="4xh100", tp_size=4)
    assert split["parameters"] == alone["parameters"]
    assert split["unsure"] == []
    assert share(split, "weights")["bytes"] == pytest.approx(
        share(alone, "weights")["bytes"] / 4, rel=0.01
    )


def test_tp_size_in_a_file_does_not_split_what_trl_loads(tmp_path):
    (tmp_path / "a.yaml").write_text(RING + mesh(tp_size=2, dp_shard_size=4))
    job = f"{LONG} --recipe {tmp_path}/a.yaml"
    assert warned(plan(job, framework="trl"), "TRL does not load it so")
    assert "tensor parallelism" not in plan(job, framework="trl")["job"]
    assert doubted(plan(job)) == {"tp_size"}


def test_autotp_is_read_from_deepspeeds_config():
    config = {"zero_optimization": {"stage": 1}, "tensor_parallel": {"autotp_size": 4}}
    read = plan(LONG, deepspeed=json.dumps(config))
    assert read["unsure"] == []
    assert read["peak"] == plan(LONG, zero_stage=1, autotp_size=4)["peak"]


@pytest.mark.parametrize(
    "flags, setting",
    [
        ("--tp_size 2 --model microsoft/phi-2", "tp_size"),
        ("--tp_size 2 --model microsoft/phi-4", "tp_size"),
        ("--tp_size 2 --model mistralai/Mixtral-8x7B-Instruct-v0.1", "tp_size"),
        ("--tp_size 2 --model Qwen/Qwen3-0.6B", "tp_size"),
        ("--tp_size 2 --method dpo", "tp_size"),
        ("--tp_size 2 --lora_r 8 --lora_target_modules q_proj,lm_head", "tp_size"),
        ("--autotp_size 2 --zero_stage 3", "autotp_size"),
        ("--autotp_size 2 --zero_stage 1 --model Qwen/Qwen3-0.6B", "autotp_size"),
        ("--cp_size 2 --fsdp full_shard --framework plain", "cp_size"),
        (
            "--load_in_4bit --lora_r 8 --zero_stage 3 --bnb_4bit_quant_storage uint8",
            "bnb_4bit_quant_storage",
        ),
    ],
)
def test_what_was_not_checked_is_a_doubt(flags, setting):
    model = "" if "--model" in flags else "--model meta-llama/Llama-3.1-8B"
    planned = plan(f"{model} --gpu 4xh100 --bf16 --max_length 512 --fixed_length {flags}")
    assert doubted(planned) == {setting}


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--cp_size 2", "needs FSDP2"),
        ("--cp_size 3 --fsdp full_shard", "multiple of 3 devices, not 8"),
        ("--cp_size 2 --fsdp full_shard --attn_implementation flash_attention_2", "needs SDPA"),
        ("--cp_size 2 --fsdp full_shard --method dpo", "DPO trainer cannot"),
        ("--sp_size 2 --zero_stage 3 --method grpo --batch_size 8", "GRPO trainer cannot"),
        ("--sp_size 2 --fsdp full_shard", "needs DeepSpeed"),
        ("--sp_size 2 --cp_size 2", "contradict"),
        ("--tp_size 2 --zero_stage 2", "Give --autotp_size"),
        ("--gradient_as_bucket_view --zero_stage 2", "is for DDP"),
        (
            "-- accelerate launch --use_parallelism_config --parallelism_config_pp_size 2 t.py",
            "pipeline",
        ),
    ],
)
def test_what_the_libraries_cannot_do_is_refused(flags, words):
    with pytest.raises(ValueError, match=words):
        plan(f"--model meta-llama/Llama-3.1-8B --gpu 8xh100 --bf16 {flags}")


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--model mistralai/Mistral-7B-v0.1", "sliding window"),
        ("--model Qwen/Qwen3-0.6B --framework trl --packing", "beside packing"),
        ("--model Qwen/Qwen3-0.6B --pad_to_multiple_of 2", "multiples of 4"),
    ],
)
def test_what_a_ring_refuses_is_foreseen(flags, words):
    assert warned(plan(f"--gpu 2xh100 --bf16 --fsdp full_shard --cp_size 2 {flags}"), words)


@pytest.mark.parametrize("engine, size", [(RING, "cp_size"), (ULYSSES, "sp_size")])
def test_fit_shares_a_long_sequence_in_accelerates_file(engine, size, tmp_path):
    (tmp_path / "accelerate.yaml").write_text(engine)
    (tmp_path / "sft.yaml").write_text(SFT)
    write_model(tmp_path / "model", catalog_config("meta-llama/Llama-3.2-1B", layers=2))
    line = "--gpu 8xrtx4090 --capacity 12GiB --recipe sft.yaml --recipe accelerate.yaml"
    line += " --fixed_length"
    fix = program.report("fit", line, cwd=tmp_path)["fixes"][0]
    changes = changed(fix)
    assert fix["effect"] == "same-training"
    assert int(changes[size]) * int(changes["dp_shard_size"]) == 8
    assert changes["gradient_accumulation_steps"] == changes[size]
    assert f"parallelism_config_{size}: {changes[size]}" in json.dumps(fix)


def test_fit_writes_sync_each_batch_as_the_trainer_takes_it(tmp_path):
    config = catalog_config("meta-llama/Llama-2-7b-hf", layers=4) | {"vocab_size": 1024}
    write_model(tmp_path / "model", config)
    (tmp_path / "train.sh").write_text(
        "torchrun --nproc_per_node 8 train.py --model_name_or_path model --bf16 --fsdp full_shard "
        "--max_length 128 --per_device_train_batch_size 1 --gradient_accumulation_steps 4\n"
    )
    line = "--gpu 8xrtx4090 --capacity 3.8GiB --outside_memory 0 --launch train.sh --fixed_length"
    fix = program.report("fit", line, cwd=tmp_path)["fixes"][0]
    assert changed(fix).keys() == {"no_sync"}
    assert "--accelerator_config '{" in json.dumps(fix)


def test_more_cards_keep_the_capacity_that_was_given(tmp_path):
    write_model(tmp_path / "model", catalog_config("meta-llama/Llama-2-7b-hf", layers=2))
    line = f"--model {tmp_path}/model --gpu 2xrtx4090 --capacity 8GiB --bf16 --fsdp full_shard"
    fixes = program.report("fit", f"{line} --batch_size 1 --max_length 128 --fixed_length")["fixes"]
    (more,) = [fix for fix in fixes if changed(fix).keys() == {"gpu"}]
    assert plan(shlex.join(more["args"]))["capacity_bytes"] == 8 << 30


def test_fit_names_the_storage_where_it_quantises_shards(tmp_path):
    config = catalog_config("meta-llama/Llama-2-7b-hf", layers=12) | {"vocab_size": 1024}
    write_model(tmp_path / "model", config)
    (tmp_path / "sft.yaml").write_text(
        SFT.replace("131072", "128").replace("false", "true") + "fsdp: full_shard\n"
    )
    line = "--gpu 2xrtx4090 --capacity 2.6GiB --outside_memory 0 --recipe sft.yaml --fixed_length"
    fix = program.report("fit", f"{line} --lock fsdp", cwd=tmp_path)["fixes"][0]
    assert changed(fix)["load_in_4bit"]
    assert "+bnb_4bit_quant_storage: bfloat16" in json.dumps(fix)


def test_fit_shards_quantised_weights_and_names_their_storage(tmp_path):
    config = catalog_config("meta-llama/Llama-2-7b-hf", layers=12) | {"vocab_size": 1024}
    write_model(tmp_path / "model", config)
    line = f"--model {tmp_path}/model --gpu 8xrtx4090 --capacity 2.3GiB --outside_memory 0"
    line += " --dtype bf16 --bf16 --batch_size 1 --max_length 4096"
    line += " --load_in_4bit --lora_r 16 --gradient_checkpointing --fixed_length"
    fix = program.report("fit", line)["fixes"][0]
    assert changed(fix).keys() & {"fsdp", "zero_stage"}
    assert changed(fix)["bnb_4bit_quant_storage"] == "bfloat16"
    assert "bnb_4bit_quant_storage=torch.bfloat16" in json.dumps(fix)
