"""Further jobs for types with hybrid layers, which run the fused packages."""

import random
import re

from conformance.types import settings

# A mixer's kernel takes the weights of its other layers, so only its input has adapters.
KINDS = {
    "fused": {"dtype": "bf16"},
    "fused-mixed": {"dtype": "fp32", "bf16": True, "gradient_checkpointing": True},
    "fused-lora": {"dtype": "bf16", "bf16": True, "lora_r": 16},
}
SCANS = re.compile(r"kernel (chunk_gated_delta_rule|mamba_chunk_scan_combined|selective_scan_fn)")


def are_recorded(program_text):
    return SCANS.search(program_text) is not None


def has_them(row):
    return any(row.get("name") == f"{row['type']}-{kind}" for kind in KINDS)


def draw(plain, round_):
    """On the config of the type's `plain` job. The kernels are for longer texts than that has."""
    config = plain["config"]
    if config.get("use_bias"):  # which Mamba 1's kernel cannot train
        config = config | {"use_bias": False}
    for kind, levers in KINDS.items():
        name = f"{plain['type']}-{kind}"
        rng = random.Random(f"{name} {round_}")
        length = rng.choice([777, 1536, 2500, 4096])
        job = {"task": "causal-lm", "hybrid_kernels": True, "packing": rng.random() < 0.4} | levers
        job |= {"per_device_train_batch_size": rng.randrange(6000, 14000) // length}
        job |= {"max_length": length}
        if "lora_r" in job:
            job["lora_target_modules"] = "all-linear"
            job |= settings.as_peft_allows("all-linear", config)
        gpu = rng.choice(settings.CARDS)
        yield {"name": name, "config": config, "gpu": gpu, "settings": job}
