"""Seeded jobs with images, for the types whose programs take them."""

import copy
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
    config = kind.from_dict(kind._decode_special_floats(copy.deepcopy(written)))
    return images.placeholders(config, images.processed(config, job), job["images"])


def with_working_tower(config):
    """Real towers feed three of their layers into the text's, and shortening left fewer."""
    from conformance.types import seeds  # it imports Transformers

    config = copy.deepcopy(config)
    tower, text = config["vision_config"], config.get("text_config", config)
    seeds.repair_projection(config, tower)
    if tower.get("deepstack_visual_indexes") and "layer_types" not in text:
        tower |= {"depth": 8, "deepstack_visual_indexes": [2, 4, 6]}
        text["num_hidden_layers"] = 5
    if "intermediate_layers_indices" in tower:  # its program holds for the real depth alone
        usual = seeds.repaired(config["model_type"])["vision_config"]
        tower |= {key: x for key, x in usual.items() if "layers" in key}
        taken = 1 + len(tower["intermediate_layers_indices"])
        tower["vision_output_dim"] = taken * tower["hidden_size"]
    return config


def draw(plain, round_):
    """On the config of the type's `plain` job."""
    config = with_working_tower(plain["config"])
    for kind, levers in KINDS.items():
        name = f"{plain['type']}-{kind}"
        rng = random.Random(f"{name} {round_}")
        size = f"{rng.randrange(220, 900)}x{rng.randrange(220, 900)}"
        job = {"task": "causal-lm", "images": rng.choice([1, 2, 3]), "image_size": size} | levers
        try:
            job["max_length"] = tokens_of(config, job) + rng.randrange(40, 300)
        except (AttributeError, KeyError):  # the oracle cannot set up its processor
            return
        job["per_device_train_batch_size"] = max(1, min(4, 8000 // job["max_length"]))
        if kind != "images" and rng.random() < 0.6:
            job |= {"gradient_checkpointing": True, "use_reentrant": False}
        if rng.random() < 0.25 and job["max_length"] < 1500:
            job["attn_implementation"] = "eager"
        if "lora_r" in job:
            job["lora_target_modules"] = "all-linear"
            job |= settings.as_peft_allows("all-linear", config)
        gpu = rng.choice(settings.CARDS)
        yield {"name": name, "config": config, "gpu": gpu, "settings": job}
