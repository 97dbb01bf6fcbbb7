"""Seeded jobs of TRL's preference, reward, reinforcement and distillation trainers."""

import json
import random

from conformance.jobs import Case, catalog_config

# Written by hand, and recorded.
MODELS = [
    "Qwen/Qwen2.5-0.5B-Instruct",
    "meta-llama/Llama-3.2-1B",
    "Qwen/Qwen3-4B",
    "mistralai/Mistral-7B-v0.1",
    "microsoft/phi-2",
    "google/gemma-3-1b-it",
    "openai/gpt-oss-20b",
]
CARDS = ["h100", "a100-80gb", "rtx4090", "l4"]
OFFLINE = ["dpo", "kto", "orpo", "dpo", "cpo", "reward", "simpo"]
ONLINE = ["grpo", "rloo", "grpo", "distillation", "grpo"]
ONE_SCORE = {"id2label": {"0": "score"}}


def sometimes(draw, chance, settings):
    return settings if draw.random() < chance else {}


def draw_training(draw, may_quantise):
    settings = {
        "dtype": draw.choice(["bf16", "bf16", "fp32"]),
        "bf16": True,
        "per_device_train_batch_size": draw.choice([1, 2, 4]),
        "gradient_accumulation_steps": draw.choice([1, 2, 3]),
        "gradient_checkpointing": draw.random() < 0.7,
        "optim": "adamw_torch_fused",
    }
    targets = draw.choice(["q_proj,v_proj", "q_proj,k_proj,v_proj,o_proj,up_proj,down_proj"])
    settings |= sometimes(
        draw, 0.5, {"lora_r": 16, "lora_dropout": 0.05, "lora_target_modules": targets}
    )
    if may_quantise and "lora_r" in settings and settings["dtype"] == "bf16":
        settings |= sometimes(draw, 0.4, {"load_in_4bit": True})
    return settings


def draw_preference(draw, settings):
    method = settings["method"]
    settings["max_length"] = draw.choice([384, 1024, 1500, 2600])
    if method == "kto":
        settings["per_device_train_batch_size"] = draw.choice([2, 4])
        settings |= sometimes(draw, 0.3, {"loss_type": "apo_zero_unpaired"})
    if method == "dpo":
        settings |= sometimes(draw, 0.3, {"loss_type": draw.choice(["ipo", "sigmoid,sft"])})
    if method in ("dpo", "kto"):
        settings |= sometimes(draw, 0.3, {"precompute_ref_log_probs": True})
    settings |= sometimes(draw, 0.15, {"per_device_eval_batch_size": 4})


def draw_generation(draw, settings, model):
    method = settings["method"]
    settings["per_device_train_batch_size"] *= 2
    settings["max_prompt_length"] = draw.choice([128, 500, 1200])
    if draw.random() < 0.4:
        longest = 800 if "phi" in model else 3000  # vLLM would stop at the model's limit
        completion = min(draw.choice([300, 1024, 3000]), longest)
        settings |= {"use_vllm": True, "max_completion_length": completion}
        settings |= draw.choice(
            [
                {"vllm_mode": "colocate"},
                {"vllm_mode": "colocate", "vllm_enable_sleep_mode": True},
                {"vllm_mode": "colocate", "vllm_gpu_memory_utilization": 0.4},
                {"vllm_mode": "server"},
            ]
        )
    else:
        settings["max_completion_length"] = draw.choice([6, 12, 40])
        settings |= sometimes(draw, 0.3, {"top_p": 0.9})
    if method == "distillation":
        settings["teacher_model"] = json.dumps(catalog_config(model, layers=3))
        return
    settings |= {"num_generations": 2, "beta": draw.choice([0.0, 0.04])}
    settings |= sometimes(draw, 0.5, {"steps_per_generation": draw.choice([1, 2, 4])})
    settings |= sometimes(draw, 0.2, {"num_iterations": 2})
    reward = catalog_config(MODELS[0], layers=2) | ONE_SCORE
    settings |= sometimes(draw, 0.25, {"reward_model": json.dumps(reward)})


def make_case(name, seed, methods, engine=None):
    draw = random.Random(f"{name} {seed}")
    model = draw.choice(
        MODELS if engine is None and name in ("preference", "reinforcement") else MODELS[:5]
    )
    method = methods[seed % len(methods)]
    has_experts = "oss" in model
    settings = {"method": method} | draw_training(draw, engine is None and not has_experts)
    if (has_experts or "phi" in model) and "lora_r" in settings:
        settings["lora_target_modules"] = "q_proj,v_proj"
    if method in ONLINE:
        draw_generation(draw, settings, model)
    else:
        draw_preference(draw, settings)
    if engine is not None:
        settings |= engine | {"num_processes": draw.choice([2, 4, 8])}
    config = catalog_config(model, layers=2)
    config.pop("quantization_config", None)
    config |= ONE_SCORE if method == "reward" else {}
    gpu = draw.choice(CARDS[:2] if has_experts or method in ("orpo", "cpo", "simpo") else CARDS)
    return Case(f"{seed}-{method}-{model.split('/')[1]}", config, gpu, settings, False)


def with_long_completions(seed):
    """The KV cache is most of the peak, and outgrows a window. Each token is really generated.

    That is slow, so the three steps share one generation, and SGD keeps no state for a later one.
    """
    model, settings = [
        (MODELS[5], {"max_completion_length": 100}),
        (MODELS[4], {"max_completion_length": 100, "lora_r": 8, "lora_target_modules": "q_proj"}),
        (MODELS[0], {"max_completion_length": 60, "attn_implementation": "eager", "top_p": 0.9}),
    ][seed]
    settings |= {"method": "grpo", "dtype": "bf16", "bf16": True, "max_prompt_length": 8}
    settings |= {"per_device_train_batch_size": 8, "generation_batch_size": 1024, "optim": "sgd"}
    config = catalog_config(model, layers=2) | {"vocab_size": 8192, "sliding_window": 64}
    config["num_key_value_heads"] = config["num_attention_heads"]
    if "gemma" not in model:
        del config["sliding_window"]
    return Case(f"{seed}-grpo-{model.split('/')[1]}", config, "a100-80gb", settings, False)


def with_gkd(seed):
    case = make_case("gkd", seed, ["gkd"])
    model = next(name for name in MODELS if case.name.endswith(name.split("/")[1]))
    case.settings["max_length"] = min(case.settings["max_length"], 500)
    case.settings["teacher_model"] = json.dumps(catalog_config(model, layers=3))
    case.settings.update(beta=[0.5, 0.0, 0.5, 1.0][seed % 4], lmbda=0.0)
    return Case(case.name, case.config, "a100-80gb", case.settings, False)


def with_release(release):
    def make(seed):
        case = make_case(release, seed, ["dpo", "grpo", "orpo", "dpo", "rloo", "kto"])
        case.settings["trl_version"] = release
        if release == "1.14" and seed >= 6 and case.settings["method"] in ("dpo", "grpo", "kto"):
            case.settings["use_liger_kernel"] = True
        return case

    return make


def with_liger_dpo(seed):
    """In TRL 1.0, whose trainer has Liger's own loss, and refuses it for adapters."""
    case = make_case("liger", seed, ["dpo"])
    unwanted = ("lora_", "load_in", "precompute", "loss_type", "per_device_eval")
    kept = {name: x for name, x in case.settings.items() if not name.startswith(unwanted)}
    kept |= {"trl_version": "1.0", "use_liger_kernel": True, "dtype": ["bf16", "fp32"][seed % 2]}
    return Case(case.name, case.config, "a100-80gb", kept, False)


SETS = {
    "preference": (lambda seed: make_case("preference", seed, OFFLINE), 35),
    "reinforcement": (lambda seed: make_case("reinforcement", seed, ONLINE), 25),
    "gkd": (with_gkd, 8),
    "long-completions": (with_long_completions, 3),
    "trl-1.14": (with_release("1.14"), 12),
    "trl-1.0": (with_release("1.0"), 12),
    "trl-1.0-liger": (with_liger_dpo, 4),
    "trl-0.24": (with_release("0.24"), 12),
}
# docs/methods.md says what --packages holds.
NEED_PACKAGES = [name for name in SETS if name.startswith("trl-")]
