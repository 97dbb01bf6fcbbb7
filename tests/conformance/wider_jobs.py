"""Seeded jobs over the other families, the other trainers, and several devices."""

import random

from conformance.jobs import BEFORE_AMPERE, Case, catalog_config, choose_precision

FAMILIES = [
    ("google-bert/bert-base-uncased", ["masked-lm", "seq-cls", "qa"], "query,value"),
    ("FacebookAI/roberta-base", ["masked-lm", "seq-cls", "qa"], "query,value"),
    ("google-t5/t5-small", ["seq2seq"], "q,v"),
    ("google/flan-t5-base", ["seq2seq"], "q,v,wo"),
    ("facebook/bart-large", ["seq2seq"], "q_proj,v_proj"),
    ("openai/whisper-small", ["speech-to-text"], "q_proj,v_proj"),
    ("google/vit-base-patch16-224", ["image-cls"], "q_proj,v_proj"),
    ("microsoft/swin-tiny-patch4-window7-224", ["image-cls"], "q_proj,v_proj"),
    ("naver-clova-ix/donut-base", ["image-to-text"], "query,value,q_proj"),
    ("mistralai/Mixtral-8x7B-v0.1", ["causal-lm"], "all-linear"),
    ("Qwen/Qwen3-30B-A3B", ["causal-lm"], "all-linear"),
]
DECODERS = [
    "meta-llama/Llama-2-7b-hf",
    "Qwen/Qwen3-0.6B",
    "mistralai/Mistral-7B-v0.1",
    "openai-community/gpt2",
]
TRAINERS = ["trl", "embedding", "cached", "lightning", "evaluation"]
STRATEGIES = ["ddp", "zero1", "zero2", "zero3", "fsdp1", "fsdp2"]
CARDS = ["t4", "rtx4090", "a100-80gb", "h100"]


def choose_sizes(rng, config, task):
    family = config["model_type"]
    if task == "image-cls":
        config["image_size"] = rng.choice([224, 384])
        return {"per_device_train_batch_size": rng.choice([16, 48])}
    if task == "image-to-text":
        config["encoder"]["image_size"] = rng.choice([[1280, 960], [960, 640], [1000, 700]])
        return {
            "per_device_train_batch_size": rng.choice([1, 2]),
            "max_length": rng.choice([128, 700]),
        }
    if task == "speech-to-text":
        return {
            "per_device_train_batch_size": rng.choice([1, 4, 8]),
            "max_length": rng.choice([100, 448]),
        }
    if task == "causal-lm":
        lengths = [512, 1024] if family == "gpt2" else [512, 1024, 3000]
        return {
            "per_device_train_batch_size": rng.choice([1, 2, 4]),
            "max_length": rng.choice(lengths),
        }
    sizes = {
        "per_device_train_batch_size": rng.choice([1, 8, 24]),
        "max_length": rng.choice([250, 384, 500]),
    }
    return sizes | ({"max_target_length": rng.choice([60, 256])} if task == "seq2seq" else {})


def choose_method(rng, targets, quantises=True):
    settings = {"gradient_accumulation_steps": rng.choice([1, 1, 2, 4])}
    settings["optim"] = rng.choice(["adamw_torch", "adamw_torch_fused"])
    if rng.random() < 0.4:
        settings |= {"lora_r": rng.choice([8, 32]), "lora_target_modules": targets}
        settings |= {"load_in_4bit": True} if quantises and rng.random() < 0.3 else {}
    if rng.random() < 0.45:
        settings |= {"gradient_checkpointing": True, "use_reentrant": rng.random() < 0.3}
    return settings


def family_job(rng, place, gpu):
    model, tasks, targets = FAMILIES[place % len(FAMILIES)]
    config, task = catalog_config(model, layers=rng.choice([2, 3])), rng.choice(tasks)
    if task == "causal-lm":
        targets = rng.choice([targets, "q_proj,v_proj"])
    settings = {"task": task, **choose_sizes(rng, config, task), **choose_precision(rng, gpu)}
    settings |= choose_method(
        rng, targets, quantises=task in ("seq2seq", "causal-lm", "speech-to-text")
    )
    if rng.random() < 0.35:
        settings["attn_implementation"] = "eager"
    return model, config, settings


def decoder_job(rng, gpu):
    model = rng.choice(DECODERS)
    config = catalog_config(model, layers=rng.choice([3, 4, 6]))
    settings = choose_sizes(rng, config, "causal-lm") | choose_precision(rng, gpu)
    return model, config, settings | choose_method(rng, "all-linear")


def named(kind, seed, model, config, gpu, settings):
    return Case(f"{kind}{seed}-{model.split('/')[1]}", config, gpu, settings, same_events=False)


def family_case(seed):
    rng = random.Random(f"family {seed}")
    gpu = rng.choice(CARDS[2:] if seed % len(FAMILIES) >= len(FAMILIES) - 2 else CARDS)
    model, config, settings = family_job(rng, seed, gpu)
    return named("family", seed, model, config, gpu, settings)


def embedding_job(rng, gpu, cached):
    model, _, targets = rng.choice(
        [FAMILIES[0], FAMILIES[1], ("Qwen/Qwen2.5-1.5B", [], "q_proj,v_proj")]
    )
    settings = choose_precision(rng, gpu) | choose_method(rng, targets, quantises=False)
    settings |= {
        "framework": "sentence-transformers",
        "task": "embedding",
        "per_device_train_batch_size": rng.choice([32, 64] if cached else [8, 16]),
        "max_length": rng.choice([128, 384]),
        "num_columns": rng.choice([2, 3]),
        "pooling_mode": rng.choice(["mean", "cls", "lasttoken"]),
    }
    return (
        model,
        catalog_config(model, layers=3),
        settings | ({"mini_batch_size": rng.choice([8, 16])} if cached else {}),
    )


def choose_evaluation(rng):
    settings = {"per_device_eval_batch_size": rng.choice([2, 8])}
    if rng.random() < 0.75:
        settings["eval_samples"] = settings["per_device_eval_batch_size"] * rng.choice([3, 6])
        settings |= rng.choice(
            [{}, {}, {"eval_accumulation_steps": 2}, {"preprocess_logits_for_metrics": True}]
        )
    return settings


def framework_case(seed):
    rng = random.Random(f"framework {seed}")
    kind = TRAINERS[seed % len(TRAINERS)]
    gpu = rng.choice([card for card in CARDS if kind != "trl" or card not in BEFORE_AMPERE])
    if kind in ("embedding", "cached"):
        model, config, settings = embedding_job(rng, gpu, cached=kind == "cached")
    elif kind == "trl":
        model, config, settings = decoder_job(rng, gpu)
        left_to_trl = ["bf16", "dtype", "gradient_checkpointing", "use_reentrant"]
        settings = {k: v for k, v in settings.items() if k not in left_to_trl or rng.random() < 0.5}
        settings |= {"framework": "trl", "packing": rng.random() < 0.3}
    elif kind == "lightning":
        model, config, settings = family_job(rng, rng.choice([0, 2, 6, 8, 8]), gpu)
        settings |= {
            "framework": "lightning",
            "ddp": settings["task"] == "image-to-text" and "lora_r" not in settings,
            "dtype": "fp32",
        }
        settings.pop("load_in_4bit", None)
    else:
        model, config, settings = (
            decoder_job(rng, gpu) if rng.random() < 0.5 else family_job(rng, rng.randrange(8), gpu)
        )
        if "max_length" in settings:
            settings["max_length"] = min(settings["max_length"], 512)
        settings |= choose_evaluation(rng)
    return named(kind, seed, model, config, gpu, settings)


def choose_zero(rng, stage):
    settings = {"zero_stage": stage, "rank": 0, "overlap_comm": rng.random() < 0.5}
    settings["reduce_bucket_size"] = rng.choice(["auto", 50_000_000, 500_000_000])
    for key, value in [
        ("deepspeed_optimizer", True),
        ("offload_optimizer", "cpu"),
        ("contiguous_gradients", False),
        ("reduce_scatter", False),
    ]:
        settings |= {key: value} if rng.random() < 0.2 else {}
    if stage > 1 and rng.random() < 0.15:
        settings["grad_accum_dtype"] = "fp32"
    if stage == 3:
        settings["stage3_max_reuse_distance"] = rng.choice([0, 200_000_000, 1_000_000_000])
        settings["sub_group_size"] = rng.choice([20_000_000, 1_000_000_000])
        if rng.random() < 0.5:
            settings |= {
                "stage3_prefetch_bucket_size": "auto",
                "stage3_param_persistence_threshold": "auto",
            }
        if "offload_optimizer" in settings and rng.random() < 0.6:
            settings["offload_param"] = "cpu"
    return settings


def choose_fsdp(rng, version):
    settings = {"fsdp": rng.choice(["full_shard"] * 3 + ["shard_grad_op"]), "fsdp_version": version}
    if version == 1:
        settings["fsdp_backward_prefetch"] = rng.choice(
            ["backward_pre", "backward_post", "no_prefetch"]
        )
        settings["fsdp_forward_prefetch"] = rng.random() < 0.3
    return settings | (
        {"fsdp_offload_params": True, "optim": "adamw_torch"} if rng.random() < 0.15 else {}
    )


def sharded_case(seed):
    rng = random.Random(f"sharded {seed}")
    kind = STRATEGIES[seed % len(STRATEGIES)]
    gpu = rng.choice(CARDS[2:])
    model, config, settings = (
        decoder_job(rng, gpu)
        if rng.random() < 0.75
        else family_job(rng, rng.choice([0, 3, 4, 6, 10]), gpu)
    )
    settings["num_processes"] = rng.choice([2, 4, 8, 32])
    if kind != "ddp" and "load_in_4bit" in settings:
        settings |= {"dtype": "bf16", "bf16": True}
    if kind.startswith("zero"):
        settings |= {"bf16": True} | choose_zero(rng, int(kind[-1]))
    elif kind.startswith("fsdp"):
        settings |= choose_fsdp(rng, int(kind[-1]))
        if kind == "fsdp1" and "lora_r" in settings:  # PyTorch fails on the others
            settings["fsdp"] = "full_shard"
            settings |= {"task": "seq-cls"} if settings.get("task") == "masked-lm" else {}
    return named(kind + "-", seed, model, config, gpu, settings)


def crossed_case(seed):
    """Each family under each way of sharding."""
    rng = random.Random(f"crossed {seed}")
    kind = STRATEGIES[2:][seed // len(FAMILIES) % 4]
    model, config, settings = family_job(rng, seed, "a100-80gb")
    settings = {k: v for k, v in settings.items() if "lora" not in k and k != "load_in_4bit"}
    settings |= {"num_processes": 4, "bf16": True, "dtype": rng.choice(["fp32", "fp32", "bf16"])}
    settings |= (choose_zero if "zero" in kind else choose_fsdp)(rng, int(kind[-1]))
    return named(f"crossed-{kind}-", seed, model, config, "a100-80gb", settings)


def applied_case(seed):
    """One of the other sets' jobs, under the levers of dryfit.apply."""
    rng = random.Random(f"applied {seed}")
    if seed % 2:
        case = rng.choice([family_case, framework_case, sharded_case])(rng.randrange(10**6))
    else:
        gpu, model = rng.choice(CARDS), rng.choice([*DECODERS, "google/gemma-2-2b"])
        config = catalog_config(model, layers=4)
        settings = choose_sizes(rng, config, "causal-lm") | choose_precision(rng, gpu)
        case = named("", seed, model, config, gpu, settings | choose_method(rng, "all-linear"))
    job = case.settings
    levers = {"checkpoint_blocks": rng.choice([1, 2, "all"])}
    if "fsdp" not in job and job.get("zero_stage") != 3:
        levers["offload_activations"] = True
        if job.get("task", "causal-lm") == "causal-lm" and job.get("framework") != "trl":
            levers["chunked_loss"] = True
    chosen = rng.sample(sorted(levers), rng.randint(1, len(levers)))
    job |= {name: levers[name] for name in chosen}
    if "checkpoint_blocks" in job:
        job["gradient_checkpointing"] = False
    case.name = f"applied{seed}-{case.name}"
    return case


SETS = {
    "families": (family_case, 66),
    "frameworks": (framework_case, 50),
    "sharded": (sharded_case, 72),
    "crossed": (crossed_case, 44),
    "applied": (applied_case, 48),
}
