"""Seeded jobs with images, for the types whose programs take them."""

import json
import random
import re

from conformance.types import settings

# With the tower trained, with it frozen, and with adapters.
KINDS = {
    "images": {"dtype": "bf16"},
    "images-frozen": {"dtype": "fp32", "bf16": True, "freeze_vision_tower": True},
    "images-lora": {"dtype": "bf16", "bf16": True, "lora_r": 16},
}
FACTS = re.compile(r', "images": \{[^}]*\}|"images": \{[^}]*\}, ')


def are_recorded(program_text):
    return FACTS.search(program_text) is not None


def left_out_of(program_text):
    return FACTS.sub("", program_text)


def has_them(row):
    return any(row.get("name", "").endswith(f"-{kind}") for kind in KINDS)


def tokens_of(written, job):
    import transformers

    from oracle import images

    kind = transformers.CONFIG_MAPPING[written["model_type"]]
    config = kind.from_dict(kind._decode_special_floats(json.loads(json.dumps(written))))
    return images.placeholders(config, images.processed(config, job), job["images"])


def draw(plain, round_):
    """On the config of the type's `plain` job."""
    for kind, levers in KINDS.items():
        name = f"{plain['type']}-{kind}"
        rng = random.Random(f"{name} {round_}")
        size = f"{rng.randrange(220, 900)}x{rng.randrange(220, 900)}"
        job = {"task": "causal-lm", "images": rng.choice([1, 2, 3]), "image_size": size} | levers
        job["max_length"] = tokens_of(plain["config"], job) + rng.randrange(40, 300)
        job["per_device_train_batch_size"] = max(1, min(4, 8000 // job["max_length"]))
        if kind != "images" and rng.random() < 0.6:
            job |= {"gradient_checkpointing": True, "use_reentrant": False}
        if rng.random() < 0.25 and job["max_length"] < 1500:
            job["attn_implementation"] = "eager"
        if "lora_r" in job:
            job["lora_target_modules"] = "all-linear"
            job |= settings.as_peft_allows("all-linear", plain["config"])
        gpu = rng.choice(settings.CARDS)
        yield {"name": name, "config": plain["config"], "gpu": gpu, "settings": job}
