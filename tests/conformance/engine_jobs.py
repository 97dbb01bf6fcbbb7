"""Jobs with the finer settings of engines, and with sequences or layers split over devices."""

import random

from conformance.jobs import Case, catalog_config
from conformance.method_jobs import make_case, sometimes

ENGINES = [
    {},
    {"zero_stage": 2},
    {"zero_stage": 3},
    {"fsdp": "full_shard", "fsdp_version": 2},
    {"zero_stage": 3, "offload_optimizer": "cpu"},
    {"fsdp": "full_shard", "fsdp_version": 1},
]


def on_several_cards(seed):
    methods = ["dpo", "grpo", "kto", "dpo", "distillation", "reward", "rloo"]
    return make_case("several", seed, methods, ENGINES[seed % len(ENGINES)])


FSDP1 = {"fsdp": "full_shard", "fsdp_version": 1}
FSDP2 = {"fsdp": "full_shard", "fsdp_version": 2}
ACCUMULATING = {"gradient_accumulation_steps": 3}
FINER_SETTINGS = [
    FSDP2 | ACCUMULATING | {"fsdp_reduce_dtype": "fp32"},
    {"zero_stage": 2, "communication_data_type": "fp32"},
    {"zero_stage": 3, "communication_data_type": "fp32"},
    {"gradient_as_bucket_view": True, "optim": "adamw_torch"},
    FSDP2 | ACCUMULATING | {"no_sync": False},
    FSDP1 | {"fsdp_reduce_dtype": "fp32"},
    {"zero_stage": 1, "communication_data_type": "fp32", "reduce_bucket_size": 200_000_000},
    {"zero_stage": 3, "communication_data_type": "fp32", "reduce_bucket_size": 50_000_000},
    ACCUMULATING | {"gradient_as_bucket_view": True},
    FSDP1 | ACCUMULATING | {"no_sync": False},
    FSDP2 | {"dp_replicate_size": 2, "num_processes": 8},
    FSDP2 | {"fsdp_reduce_dtype": "fp32", "gradient_accumulation_steps": 1},
]
# With no sliding window. The last is recorded, and the others are written by hand.
MODELS = [
    "meta-llama/Llama-3.2-1B",
    "Qwen/Qwen3-4B",
    "meta-llama/Llama-2-7b-hf",
    "meta-llama/Llama-3.1-8B",
    "microsoft/phi-2",
]
UNTIED = MODELS[2:4]


def draw_job(name, seed, draw, model, settings):
    """`settings` override what is drawn."""
    drawn = {
        "dtype": draw.choice(["bf16", "bf16", "fp32"]),
        "bf16": True,
        "optim": "adamw_torch_fused",
        "per_device_train_batch_size": draw.choice([1, 2]),
        "gradient_accumulation_steps": draw.choice([1, 2]),
        "gradient_checkpointing": draw.random() < 0.5,
        "max_length": draw.choice([512, 2048]),
        "num_processes": draw.choice([2, 4, 8]),
    }
    drawn |= {"rank": 0} if "zero_stage" in settings else {}
    title = f"{seed}-{name}-{model.split('/')[1]}"
    gpu = draw.choice(["h100", "a100-80gb"])
    return Case(title, catalog_config(model, layers=2), gpu, drawn | settings, False)


def with_finer_settings(seed):
    draw = random.Random(f"finer {seed}")
    settings = FINER_SETTINGS[seed % len(FINER_SETTINGS)]
    return draw_job("finer", seed, draw, draw.choice(MODELS), settings)


def draw_shared_sequences(draw, key):
    size = draw.choice([2, 4, 8])
    settings = {key: size, "num_processes": size * draw.choice([1, 2])}
    settings["max_length"] = size * draw.choice([2048, 4096, 8192])
    settings |= sometimes(draw, 0.4, {"lora_r": 16, "lora_target_modules": "q_proj,v_proj"})
    settings |= sometimes(draw, 0.25, {"per_device_eval_batch_size": 1})
    by_trl = {"framework": "trl", "pad_to_multiple_of": 2 * size}
    if key == "sp_size":  # only TRL's collator gives the positions that it needs
        return settings | by_trl | {"zero_stage": draw.choice([1, 2, 3, 3])}
    settings |= {"rank": draw.choice([0, size - 1])} | sometimes(draw, 0.6, by_trl)
    return settings | FSDP2 | sometimes(draw, 0.4, {"cp_comm_strategy": "alltoall"})


def draw_shared_layers(draw, key):
    size = draw.choice([2, 4, 8])
    settings = {key: size, "num_processes": size * draw.choice([1, 1, 2])}
    settings["max_length"] = draw.choice([1024, 4096])
    return settings | ({"zero_stage": draw.choice([1, 2])} if key == "autotp_size" else {})


def split_over_cards(seed):
    draw = random.Random(f"split {seed}")
    key = ["cp_size", "sp_size", "tp_size", "autotp_size", "cp_size", "sp_size", "tp_size"][
        seed % 7
    ]
    if key in ("cp_size", "sp_size"):
        settings = draw_shared_sequences(draw, key)
        models = MODELS
    else:
        settings = draw_shared_layers(draw, key)
        models = UNTIED if key == "autotp_size" else MODELS[:4]
    return draw_job(key.removesuffix("_size"), seed, draw, draw.choice(models), settings)


def adapted_and_split(seed):
    """Tensor parallelism with LoRA, in TRL, and with FSDP2 on the other devices."""
    draw = random.Random(f"adapted {seed}")
    lora = {"lora_r": 16, "lora_target_modules": "all-linear"}
    trl = {"framework": "trl"}
    settings = {"tp_size": 2, "num_processes": 2, "max_length": 4096}
    settings |= [lora, trl, trl | lora, {"num_processes": 8, "dtype": "fp32"}][seed % 4]
    return draw_job("tp-adapted", seed, draw, MODELS[seed % 4], settings)


def quantised_shards(seed):
    """Deep enough, and with so few words, that loading the weights may be the peak."""
    settings = {"dtype": "bf16", "load_in_4bit": True, "num_processes": 8, "max_length": 128}
    settings |= {"lora_r": 8, "lora_target_modules": "q_proj,v_proj"}
    settings |= {"gradient_checkpointing": True, "fsdp_cpu_ram_efficient_loading": True}
    draw = random.Random(f"quantised {seed}")
    case = draw_job("4bit", seed, draw, UNTIED[0], settings | [FSDP2, FSDP1][seed % 2])
    case.config.update(num_hidden_layers=12, vocab_size=1024)
    return case


SETS = {
    "methods-sharded": (on_several_cards, 30),
    "engines": (with_finer_settings, 12),
    "split": (split_over_cards, 21),
    "split-adapted": (adapted_and_split, 4),
    "quantised-shards": (quantised_shards, 2),
}
