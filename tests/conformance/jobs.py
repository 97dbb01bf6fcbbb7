"""Seeded jobs over every family and setting.

Models have the widths of real ones, from the built-in catalog, and usually fewer layers: a wrong
tensor then weighs more against the peak, and a job takes seconds.
"""

import json
import random
from dataclasses import dataclass

from program import ROOT

MODELS = [
    "meta-llama/Llama-3.2-1B",
    "mistralai/Mistral-7B-v0.1",
    "Qwen/Qwen2.5-1.5B-Instruct",
    "Qwen/Qwen3-0.6B",
    "google/gemma-2b",
    "google/gemma-2-2b",
    "google/gemma-3-1b-it",
    "microsoft/Phi-3-mini-4k-instruct",
    "openai-community/gpt2",
    "meta-llama/Llama-2-7b-hf",
    "microsoft/Phi-4-mini-instruct",
    "HuggingFaceTB/SmolLM2-135M",
    "google/gemma-3-4b-it",
    "ibm/PowerLM-3b",
    "microsoft/phi-4",
]
CARDS = ["t4", "rtx3090", "rtx4090", "a100-80gb", "h100", "v100-32gb", "b200", "rtx5090"]
BEFORE_AMPERE = {"t4", "v100-32gb"}
WITH_QA_HEAD = {"llama", "mistral", "qwen2", "qwen3", "gpt2"}
WITHOUT_DEFAULT_TARGETS = {"phi3", "granite", "gemma3"}
OPTIMIZERS = [
    "adamw_torch",
    "adamw_torch_fused",
    "adamw_8bit",
    "paged_adamw_8bit",
    "paged_adamw_32bit",
    "adafactor",
    "sgd",
]
DEPTH_KEYS = {
    "n_layer",
    "num_hidden_layers",
    "num_layers",
    "num_decoder_layers",
    "encoder_layers",
    "decoder_layers",
}
ALLOCATORS = ["expandable_segments:True", "max_split_size_mb:128", "roundup_power2_divisions:4"]


@dataclass
class Case:
    name: str
    config: dict
    gpu: str
    settings: dict
    same_events: bool = True  # whether each large tensor comes and goes as in PyTorch


def shorten(config, layers):
    for key in config.keys() & DEPTH_KEYS:
        config[key] = layers
    config.pop("layer_types", None)
    if config.get("model_type", "gemma3").startswith("gemma3"):
        config["sliding_window_pattern"] = 2


def catalog_config(model, layers=None):
    rows = json.loads((ROOT / "data" / "models.json").read_text())
    config = next(row["config"] for row in rows if model in row["ids"])
    config.pop("auto_map", None)
    if "dtype" in config:
        config["torch_dtype"] = config.pop("dtype")
    text = config.get("text_config", config)
    text["pad_token_id"] = 0
    if config["model_type"] in ("t5", "vision-encoder-decoder"):
        config["decoder_start_token_id"] = 0
    if "longrope" in (rope := text.get("rope_scaling") or {}).values():
        # The catalog leaves these out, because their values take no memory.
        head_dim = text["hidden_size"] // text["num_attention_heads"]
        pairs = int(head_dim * text.get("partial_rotary_factor", 1)) // 2
        rope["short_factor"] = rope["long_factor"] = [1.0] * pairs
    if layers:
        shorten(config.get("text_config") or config.get("decoder") or config, layers)
        if "depths" in (stages := config.get("encoder", config)):
            stages["depths"] = [2, 2, layers, 2]
    if layers and "vision_config" in config:
        config["vision_config"]["num_hidden_layers"] = 2
    return config


def choose_precision(rng, gpu):
    half = "fp16" if gpu in BEFORE_AMPERE else "bf16"
    return rng.choice(
        [{"dtype": half}, {"dtype": "fp32", half: True}, {"dtype": "fp32"}]
        + [{"dtype": "bf16", "bf16": True}] * (2 if half == "bf16" else 0)
    )


def choose_adapters(rng, family, task, autocast):
    method = rng.choice(["full", "full", "lora", "lora", "4bit", "4bit", "8bit"])
    if method == "full":
        return {}
    settings = {"lora_r": rng.choice([8, 16, 64])}
    embedding, attention = ("wte", "c_attn") if family == "gpt2" else ("embed_tokens", "o_proj")
    every = attention if task == "qa" else "all-linear"  # PEFT refuses the latter for a QA head
    if family in WITHOUT_DEFAULT_TARGETS or rng.random() < 0.6:
        settings["lora_target_modules"] = rng.choice(
            [every, every, attention, f"{attention},{embedding}"]
        )
    if rng.random() < 0.5:
        settings["lora_dropout"] = 0.05
    extra = rng.random()
    if embedding not in settings.get("lora_target_modules", ""):
        if extra < 0.2:
            saved = [embedding, "lm_head"] if task == "causal-lm" else [embedding]
            settings["lora_modules_to_save"] = ",".join(saved)
        elif extra < 0.3:
            settings["trainable_modules"] = "wte,ln_" if family == "gpt2" else "embed_tokens,norm"
    if method == "4bit":
        settings |= {"load_in_4bit": True, "use_bnb_nested_quant": rng.random() < 0.5}
    if method == "8bit":
        settings["load_in_8bit"] = True
    if method != "lora" and rng.random() < 0.35:
        settings["kbit_upcast"] = rng.choice(["none", "norms"] if autocast else ["none"])
    return settings


def choose_attention(rng, family, gpu, settings, flash):
    sixteen_bit = settings["dtype"] != "fp32" or settings.get("bf16")
    kinds = ["eager"] + ["sdpa"] * (0 if family == "gemma2" else 3)
    if flash and sixteen_bit and gpu not in BEFORE_AMPERE:
        kinds += ["flash_attention_2"] * 2
    chosen = {"attn_implementation": rng.choice(kinds)}
    if chosen["attn_implementation"] == "sdpa" and rng.random() < 0.15:
        chosen["sdpa_backend"] = rng.choice(["math", "efficient"])
    return chosen


def make_case(seed, pinned=True):
    """Liger and FlashAttention-2 are drawn only for the `pinned` Transformers."""
    rng = random.Random(seed)
    model = MODELS[seed % len(MODELS)]
    config = catalog_config(model, layers=rng.choice([2, 3, 4]))
    family, gpu = config["model_type"], rng.choice(CARDS)
    tasks = ["causal-lm"] * 6 + ["seq-cls"] * (family not in ("granite", "gemma3"))
    task = rng.choice(tasks + ["qa"] * (family in WITH_QA_HEAD))
    lengths = [384, 1000, 1024] if family == "gpt2" else [512, 1001, 1024, 2048, 3000, 4096]
    settings = {
        "task": task,
        "per_device_train_batch_size": rng.choice([1, 2, 3, 4]),
        "max_length": rng.choice(lengths),
        "gradient_accumulation_steps": rng.choice([1, 1, 2, 4]),
        "packing": rng.random() < 0.4,
        "optim": rng.choice(OPTIMIZERS),
        **choose_precision(rng, gpu),
    }
    settings |= choose_adapters(rng, family, task, autocast=settings.get("bf16"))
    settings |= choose_attention(rng, family, gpu, settings, flash=pinned)
    if rng.random() < 0.5:
        settings |= {"gradient_checkpointing": True, "use_reentrant": rng.random() < 0.4}
    if rng.random() < 0.2:
        settings["max_grad_norm"] = 0
    if rng.random() < 0.15:
        settings["alloc_conf"] = rng.choice(ALLOCATORS)
    if rng.random() < 0.15 and settings["optim"] not in ("adafactor", "paged_adamw_32bit"):
        settings |= {
            "framework": "plain",
            "keep_outputs": rng.choice(["no", "backward", "next-step"]),
        }
    elif (
        pinned
        and task == "causal-lm"
        and family not in ("granite", "gemma3")
        and gpu not in BEFORE_AMPERE
    ):
        settings["use_liger_kernel"] = rng.random() < 0.3
    return Case(f"{seed}-{model.split('/')[1]}", config, gpu, settings)


def steps_in_backward():
    """The loop that torchtune has for a full fine-tune on one card."""
    loop = {"framework": "plain", "optimizer_in_bwd": True, "max_grad_norm": 0}
    sizes = {"per_device_train_batch_size": 2, "max_length": 512, "gradient_checkpointing": True}
    return [
        Case(
            f"in-backward-{optim}",
            catalog_config(model, 2),
            "a100-80gb",
            loop | sizes | {"optim": optim},
        )
        for model, optim in zip(MODELS, OPTIMIZERS[:4], strict=False)
    ]


def whole_models():
    """Common jobs at their full depth."""

    def case(name, model, gpu, batch, length, **settings):
        sizes = {"per_device_train_batch_size": batch, "max_length": length}
        return Case(name, catalog_config(model), gpu, sizes | settings)

    qlora = {"lora_r": 16, "lora_target_modules": "all-linear", "load_in_4bit": True}
    return [
        case("whole-gpt2", "openai-community/gpt2", "t4", 8, 1024, fp16=True),
        case(
            "whole-Llama-3.1-8B-lora",
            "meta-llama/Llama-3.1-8B",
            "rtx4090",
            2,
            4096,
            lora_r=16,
            bf16=True,
        ),
        case(
            "whole-Qwen2.5-7B-qlora",
            "Qwen/Qwen2.5-7B-Instruct",
            "rtx4090",
            1,
            2048,
            **qlora,
            bf16=True,
            gradient_checkpointing=True,
            gradient_accumulation_steps=4,
        ),
        # It reserves more than the card has when it may, and runs by emptying its cache.
        case(
            "whole-Mistral-7B-full",
            "mistralai/Mistral-7B-v0.1",
            "a100-80gb",
            4,
            4096,
            packing=True,
            gradient_checkpointing=True,
            optim="adamw_torch",
        ),
    ]
