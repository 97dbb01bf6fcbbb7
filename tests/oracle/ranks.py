"""A job's DeepSpeed and FSDP settings as the Trainer takes them, for rank 0 of several."""

import importlib
import json
import os

import torch

ZERO_KEYS = """overlap_comm contiguous_gradients reduce_scatter reduce_bucket_size sub_group_size
stage3_prefetch_bucket_size stage3_param_persistence_threshold stage3_max_live_parameters
stage3_max_reuse_distance"""


def install_patches():
    """Those by which `dryfit run` makes one process a rank of many."""
    request = {"steps": 0, "gpus": 1 << 16, "max_length": 0}
    request |= dict.fromkeys(["skip_ahead", "evaluate_in_full", "snapshot"], False)
    os.environ.update(DRYFIT_RUN=json.dumps(request), DRYFIT_SCRATCH="")
    importlib.import_module("dryfit.run.channel").note = lambda *_: None
    for name in ("libraries", "ranks", "vllm"):
        importlib.import_module(f"dryfit.run.{name}")
    del os.environ["DRYFIT_RUN"]


def offloads(job):
    return job.get("fsdp_offload_params", "offload" in job.get("fsdp", ""))


def become_rank_0(job):
    if "num_processes" not in job:
        return
    # As `accelerate launch` says them.
    if job.get("fsdp_version") == 1:
        os.environ["FSDP_SHARDING_STRATEGY"] = job["fsdp"].split()[0].upper()
    if offloads(job):
        os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_OFFLOAD_PARAMS="true")
    # DeepSpeed resets the peak as it starts, and flattens on the device only if there is room.
    torch.cuda.reset_peak_memory_stats = lambda *_: None
    if "zero_stage" in job:
        importlib.import_module("deepspeed").get_accelerator().available_memory = lambda *_: 0
    world = job["num_processes"]
    os.environ.update(
        RANK="0",
        LOCAL_RANK="0",
        WORLD_SIZE=str(world),
        LOCAL_WORLD_SIZE=str(min(world, 8)),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        TORCH_NCCL_RANKS_PER_ROOT=str(world + 1),
    )


def deepspeed_config(job):
    zero = {"stage": job["zero_stage"]} | {key: job[key] for key in ZERO_KEYS.split() if key in job}
    pinning = {"pin_memory": job["pin_memory"]} if "pin_memory" in job else {}
    for key in job.keys() & {"offload_optimizer", "offload_param"}:
        zero[key] = {"device": job[key]} | pinning
    config = {
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto"},
        "zero_optimization": zero,
    }
    if job.get("deepspeed_optimizer"):
        config["optimizer"] = {"type": "AdamW"}
    if "grad_accum_dtype" in job:
        config["data_types"] = {"grad_accum_dtype": job["grad_accum_dtype"]}
    return config


def trainer_options(job):
    if "zero_stage" in job:
        return {"deepspeed": deepspeed_config(job)}
    if "fsdp" not in job:
        return {}
    config = {
        "version": job.get("fsdp_version", 2),
        "backward_prefetch": job.get("fsdp_backward_prefetch", "backward_pre"),
        "forward_prefetch": job.get("fsdp_forward_prefetch", False),
        "cpu_offload": offloads(job),
        "auto_wrap_policy": job.get("fsdp_auto_wrap_policy", "transformer_based_wrap").upper(),
    }
    return {"fsdp": job["fsdp"].split()[0] + " auto_wrap", "fsdp_config": config}
