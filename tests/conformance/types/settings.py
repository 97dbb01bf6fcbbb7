"""Which jobs a type gets, and their seeded settings."""

from dataclasses import dataclass

from conformance import wider_jobs
from conformance.jobs import choose_precision
from conformance.types import sections

# The types that the example jobs of popular trainers name most often, in that order.
COMMONEST = """qwen2 llama qwen3 qwen2_5_vl mistral qwen3_5 qwen3_moe gemma4 gemma2 gpt_oss phi3
gemma gpt_neox qwen3_vl gemma3 mllama llama4 mistral3 gemma3_text falcon_h1 lfm2 mixtral gemma3n
glm4_moe nemotron_h phi smolvlm deepseek_v3 qwen2_5_omni_thinker qwen2_vl modernbert"""
CARDS = ["a100-80gb", "a100-80gb", "h100"]
LOOPS = 1200  # allocations in a forward pass, above which it loops over tokens or chunks


@dataclass
class Traits:
    """What a forward pass showed of a model."""

    allocations: int
    sdpa: bool
    checkpoints: bool
    linears: list[str]


def kinds(model_type, classes, classifier):
    """(kind of job, (task, class))"""
    is_common = model_type in COMMONEST.split()
    names = ["plain", "levers"] + ["qlora", "zero", "fsdp"] * is_common
    others = classes[1:]
    if classifier and (is_common or classes[0][0] == "masked-lm"):
        others.append(("seq-cls", classifier))
    return [(name, classes[0]) for name in names] + [(other[0], other) for other in others]


def draw_sizes(task, config, traits, rng):
    """With enough tokens that activations make the peak."""
    text = sections.text(config)[0]
    longest = sections.first(text, ["max_position_embeddings", "n_positions", "max_seq_len"])
    lengths = [136, 200] if traits.allocations > LOOPS else [384, 500, 777, 1024, 1536]
    length = rng.choice([x for x in lengths if x + 2 <= (longest or 512)] or [96])
    sizes = {"per_device_train_batch_size": rng.randrange(6000, 14000) // length}
    sizes["max_length"] = length
    if task == "seq2seq":
        sizes["max_target_length"] = rng.choice([length // 2, length * 3 // 4])
    return sizes


def draw_adapters(traits, rng):
    named = ",".join(rng.sample(traits.linears, min(3, len(traits.linears))))
    adapters = {"lora_r": rng.choice([8, 32]), "lora_dropout": rng.choice([0.0, 0.05])}
    return adapters | {"lora_target_modules": rng.choice(["all-linear", named or "all-linear"])}


def draw_levers(kind, gpu, traits, rng):
    levers = choose_precision(rng, gpu) | {"gradient_accumulation_steps": rng.choice([1, 1, 1, 2])}
    if kind == "qlora" or rng.random() < (0.6 if kind == "levers" else 0.3):
        levers |= draw_adapters(traits, rng)
        if kind == "qlora" or (kind == "levers" and rng.random() < 0.3):
            levers |= {"load_in_4bit": True, "use_bnb_nested_quant": rng.random() < 0.5}
    if traits.checkpoints and rng.random() < 0.6:
        levers |= {"gradient_checkpointing": True, "use_reentrant": rng.random() < 0.35}
    if kind in ("zero", "fsdp"):
        levers |= {"num_processes": rng.choice([2, 4, 8]), "bf16": True}
    if kind == "zero":
        levers |= wider_jobs.choose_zero(rng, rng.choice([2, 3, 3, 3]))
        levers["reduce_bucket_size"] = rng.choice(["auto", 20_000_000])
    if kind == "fsdp":  # FSDP1 fails on most mixtures of frozen and trained weights
        levers |= wider_jobs.choose_fsdp(rng, 2 if "lora_r" in levers else rng.choice([1, 2]))
    return levers


def as_peft_allows(targets, config):
    """It has no dropout for experts, and adapts neither half of their pair nor Mamba's output."""
    text = sections.text(config)
    has_experts = any(sections.numbers(x, sections.EXPERTS) for x in text)
    is_mamba = "time_step_min" in text[0] or "time_step_limit" in text[0]
    if targets == "all-linear" and not is_mamba:
        return {"lora_dropout": 0.0} if has_experts else {}
    refused = {"all-linear", *["out_proj"] * is_mamba}
    refused |= {"gate_proj", "up_proj", "down_proj"} if has_experts else set()
    allowed = [name for name in targets.split(",") if name not in refused]
    return {"lora_target_modules": ",".join(allowed) or ("in_proj" if is_mamba else "o_proj")}


def draw(kind, task, config, traits, rng):
    gpu = rng.choice(CARDS)
    settings = {
        "task": task,
        **draw_sizes(task, config, traits, rng),
        "packing": rng.random() < 0.4,
    }
    if not traits.sdpa or rng.random() >= 0.7:
        settings["attn_implementation"] = "eager"
    if kind == "plain":
        settings["dtype"] = rng.choice(["bf16", "bf16", "fp32"])
    else:
        settings |= draw_levers(kind, gpu, traits, rng)
    if "lora_r" in settings:
        settings |= as_peft_allows(settings["lora_target_modules"], config)
    return {"gpu": gpu, "settings": settings}
