"""Further jobs for the commonest types: other loops, kernels, and the levers of dryfit.apply."""

import random

from conformance.types import settings

HALF = {"dtype": "bf16", "bf16": True}
KINDS = {
    "trl": HALF | {"framework": "trl"},
    "liger": HALF | {"use_liger_kernel": True, "gradient_checkpointing": True},
    "flash": HALF | {"attn_implementation": "flash_attention_2"},
    "loop": {
        "dtype": "bf16",
        "framework": "plain",
        "keep_outputs": "backward",
        "optim": "adamw_torch",
    },
    "applied": HALF | {"chunked_loss": True, "checkpoint_blocks": 1, "offload_activations": True},
}


def has_them(row):
    return any(row.get("name") == f"{row['type']}-{kind}" for kind in KINDS)


def draw(plain, round_):
    """On the config and the sizes of the type's `plain` job."""
    if plain["type"] not in settings.COMMONEST.split() or plain["settings"]["task"] != "causal-lm":
        return
    sizes = {key: plain["settings"][key] for key in ("per_device_train_batch_size", "max_length")}
    for kind, levers in KINDS.items():
        name = f"{plain['type']}-{kind}"
        rng = random.Random(f"{name} {round_}")
        job = {"task": "causal-lm", **sizes, "packing": rng.random() < 0.4} | levers
        gpu = rng.choice(settings.CARDS)
        yield {"name": name, "config": plain["config"], "gpu": gpu, "settings": job}
