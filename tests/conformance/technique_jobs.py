"""Jobs with kernels, adapters and optimizers beyond the usual ones.

A seed picks a row of its set, and draws the model and the rest of the job.
"""

import json
import random

from conformance.jobs import Case, catalog_config

# The first have small vocabularies, so that their layers weigh more against the embedding.
DECODERS = [
    "mistralai/Mistral-7B-v0.1",
    "meta-llama/Llama-2-7b-hf",
    "microsoft/Phi-3-mini-4k-instruct",
    "Qwen/Qwen2.5-1.5B-Instruct",
    "meta-llama/Llama-3.2-1B",
    "Qwen/Qwen3-0.6B",
]
RECORDED = "HuggingFaceTB/SmolLM3-3B"  # the others are written by hand
RECORDED_CONFIG = {
    "model_type": "smollm3",
    "architectures": ["SmolLM3ForCausalLM"],
    "num_hidden_layers": 2,
    "pad_token_id": 0,
    "torch_dtype": "bfloat16",
}
GEMMA = "google/gemma-3-1b-it"
CARDS = ["a100-80gb", "h100", "rtx4090"]
BF16 = {"dtype": "bf16", "bf16": True}
PRECISIONS = [BF16, {"dtype": "bf16"}, {"dtype": "fp32", "bf16": True}]
LORA = {"lora_r": 16, "lora_target_modules": "all-linear"}
DORA = LORA | {"use_dora": True}
QLORA = BF16 | {"load_in_4bit": True}
CHECKPOINTED = {"gradient_checkpointing": True, "use_reentrant": False}
REENTRANT = {"gradient_checkpointing": True, "use_reentrant": True}
TRL = {"framework": "trl", "bf16": True}
FLASH = {"attn_implementation": "flash_attention_2", "gpu": "a100-80gb"}
OFFLOADS = TRL | {"activation_offloading": True}
DDP = {"ddp": True, "num_processes": 2}
CUT = {"cut_cross_entropy": True} | BF16


def liger(**switches):
    return {"use_liger_kernel": True, "liger_kernel_config": json.dumps(switches)}


def ranks(pattern):
    return LORA | {"lora_rank_pattern": json.dumps(pattern)}


def galore(kind, targets, rank=128):
    """Its basis is found anew at each step, as a plan has it."""
    options = f"rank={rank},update_proj_gap=1"
    settings = {"optim": f"galore_{kind}", "optim_target_modules": targets, "optim_args": options}
    return settings | ({"gradient_accumulation_steps": 1} if "layerwise" in kind else {})


OPTIMIZERS = [
    *({"optim": name} for name in ("lion_32bit", "lion_8bit", "ademamix", "ademamix_8bit")),
    *({"optim": f"paged_{name}_{bits}bit"} for name in ("lion", "ademamix") for bits in (8, 32)),
    *({"optim": name} for name in ("rmsprop_bnb", "rmsprop_bnb_8bit", "rmsprop", "adagrad")),
    {"optim": "rmsprop", "optim_args": "momentum=0.9,centered=true", "weight_decay": 0.1},
    {"optim": "adagrad", "weight_decay": 0.1},
    {"optim": "sgd", "optim_args": "momentum=0.9"},
    {"optim": "sgd", "weight_decay": 0.1},
    {"optim": "muon", "model": DECODERS[0], "dtype": "fp32"},
    {"optim": "muon", "model": RECORDED} | BF16,
    {"optim": "muon"} | LORA,
    {"optim": "lion_8bit"} | DDP,
]
ADAPTERS = [
    DORA | BF16,
    DORA | {"dtype": "bf16", "bf16": False, "lora_dropout": 0.05},
    DORA | CHECKPOINTED | {"dtype": "fp32", "bf16": True, "model": DECODERS[3]},
    DORA | REENTRANT | BF16 | {"lora_dropout": 0.05, "model": RECORDED},
    DORA | QLORA | CHECKPOINTED | {"model": DECODERS[0]},
    DORA | QLORA | {"use_bnb_nested_quant": True, "kbit_upcast": "none", "lora_dropout": 0.1},
    DORA | BF16 | {"load_in_8bit": True},
    DORA | {"lora_target_modules": "embed_tokens,o_proj"},
    DORA | {"model": "openai-community/gpt2", "max_length": 1024},
    DORA | QLORA | TRL | CHECKPOINTED,
    DORA | TRL | {"method": "dpo", "lora_dropout": 0.05, "max_length": 512},
    DORA | BF16 | {"zero_stage": 2, "num_processes": 2},
    ranks({"o_proj": 256, "down_proj": 4}),
    ranks({r"^model.layers.0.mlp.down_proj": 512, r"layers\.[0-1]\..*_proj": 64}) | QLORA,
    ranks({"o_proj": 128}) | {"use_dora": True},
]
UNFUSED = {"fused_linear_cross_entropy": False, "cross_entropy": True}
KERNELS = [
    liger(swiglu=False),
    liger(rms_norm=False, rope=False) | LORA,
    liger(fused_linear_cross_entropy=False),
    liger(rms_norm=False, swiglu=False, rope=False) | LORA | QLORA,
    liger(**UNFUSED) | BF16 | {"model": DECODERS[4]},
    liger(**UNFUSED) | {"model": RECORDED, "dtype": "fp32"},
    liger(**UNFUSED) | {"model": DECODERS[0]},  # whose loss the switch does not reach
    liger(geglu=False) | {"model": GEMMA},
    liger(swiglu=False, **UNFUSED) | {"model": GEMMA},  # which has no such switch
    {"use_liger_kernel": True, "model": "ibm/PowerLM-3b"},
    liger(swiglu=False) | TRL,
    liger(rms_norm=False) | TRL | {"method": "dpo", "max_length": 1024},
    TRL | {"padding_free": True, "per_device_train_batch_size": 4} | BF16,
    TRL | {"padding_free": True, "per_device_train_batch_size": 3} | FLASH | LORA,
    TRL | {"padding_free": True, "packing": True, "model": RECORDED},
    TRL | {"padding_free": True, "attn_implementation": "eager", "model": GEMMA},
    TRL | {"packing": True, "per_device_train_batch_size": 4} | FLASH,
]
OFFLOADING = [
    OFFLOADS | BF16 | {"gradient_checkpointing": False},
    OFFLOADS | BF16 | LORA | {"gradient_checkpointing": False, "model": DECODERS[0]},
    OFFLOADS | BF16 | LORA | CHECKPOINTED,
    OFFLOADS | BF16 | LORA | REENTRANT,
    OFFLOADS | QLORA | LORA | {"gradient_checkpointing": False, "lora_dropout": 0.05},
    OFFLOADS | {"dtype": "fp32", "gradient_checkpointing": False, "model": RECORDED},
    OFFLOADS | LORA | {"gradient_checkpointing": False, "model": DECODERS[2]},
    OFFLOADS | LORA | {"use_liger_kernel": True, "gradient_checkpointing": False},
    OFFLOADS | LORA | {"method": "dpo", "gradient_checkpointing": False},
    OFFLOADS | CHECKPOINTED | {"method": "kto", "per_device_train_batch_size": 2},
    OFFLOADS | LORA | {"method": "reward", "gradient_checkpointing": False},
    OFFLOADS | CHECKPOINTED | DDP,
]
OF_PACKAGES = [
    {"optim": "adamw_torch_8bit", "model": DECODERS[1]} | BF16,
    {"optim": "adamw_torch_4bit", "model": DECODERS[1], "dtype": "fp32"},
    {"optim": "schedule_free_adamw"},
    {"optim": "schedule_free_sgd"},
    galore("adamw", "attn,mlp") | BF16 | {"model": DECODERS[0]},
    galore("adamw", "all-linear", 64) | {"dtype": "fp32", "model": DECODERS[2]},
    galore("adamw_8bit", "attn,mlp", 256) | {"model": DECODERS[1]},
    galore("adafactor", r".*\.mlp\..*") | {"model": DECODERS[0]},
    galore("adamw_layerwise", "attn,mlp") | {"model": DECODERS[1]},
    galore("adamw_8bit_layerwise", "attn,mlp") | {"model": RECORDED},
    CUT | {"model": DECODERS[4], "max_length": 2048},
    CUT | LORA | QLORA | {"kbit_upcast": "none", "model": DECODERS[5], "max_length": 4096},
    CUT | liger(fused_linear_cross_entropy=False) | {"model": RECORDED, "max_length": 4096},
    CUT | {"fsdp": "full_shard", "fsdp_version": 1, "num_processes": 2, "max_length": 2048},
    CUT | {"zero_stage": 2, "num_processes": 2, "max_length": 2048},
    {"optim": "schedule_free_radam", "max_length": 2048},
    galore("adafactor_layerwise", "mlp"),  # which the Trainer cannot start
    galore("adamw", "mlp", 32) | DDP,
]


def has_same_events(settings):
    """Only the Trainer's own loop on one card follows PyTorch tensor for tensor."""
    return not settings.keys() & {"framework", "num_processes"}


def seeded(name, rows, lengths):
    def make(seed):
        draw = random.Random(f"{name} {seed}")
        settings = {
            "model": draw.choice(DECODERS),
            "gpu": draw.choice(CARDS),
            "per_device_train_batch_size": draw.choice([1, 2, 3]),
            "max_length": draw.choice(lengths),
            "gradient_accumulation_steps": draw.choice([1, 2]),
            "gradient_checkpointing": draw.random() < 0.4,
            "optim": "adamw_torch_fused",
            **draw.choice(PRECISIONS),
        } | rows[seed % len(rows)]
        model, gpu = settings.pop("model"), settings.pop("gpu")
        config = dict(RECORDED_CONFIG) if model == RECORDED else catalog_config(model, layers=2)
        if settings.get("method") == "reward":
            config["id2label"] = {"0": "score"}
        return Case(
            f"{seed}-{model.split('/')[1]}", config, gpu, settings, has_same_events(settings)
        )

    return make, len(rows)


SHORT, LONG = [256, 500], [1024, 2048, 3000]
SETS = {
    name: seeded(name, rows, lengths)
    for name, rows, lengths in [
        ("optimizers", OPTIMIZERS, SHORT),
        ("adapters", ADAPTERS, SHORT + LONG),
        ("kernels", KERNELS, LONG),
        ("offloading", OFFLOADING, LONG),
        ("optional-packages", OF_PACKAGES, SHORT),
    ]
}
NEED_PACKAGES = ["optional-packages"]  # those of tests/requirements-techniques.txt
