"""Draws the jobs of each type named on the command line, and prints a line of JSON a type.

It runs on the virtual GPU, where it checks that each config's model takes a step.
"""

import copy
import gc
import json
import os
import random
import signal
import sys
import traceback
import warnings
from pathlib import Path

import torch
import transformers
from transformers import initialization
from transformers.models.auto import modeling_auto as auto

from conformance.types import changes, sections, seeds, settings
from dryfit import values

SECONDS = 30  # of CPU time for a type
TOKENS = 128
DERIVED = """layer_types mlp_layer_types head_dim num_key_value_heads qk_head_dim no_rope_layers
moe_layers per_layer_config num_decoder_layers"""
NOISE = {"transformers_version", "_name_or_path", "id2label", "label2id", "problem_type", "dtype"}


def loaded(config):
    """As from a file, which may have floats that JSON lacks."""
    kind = transformers.CONFIG_MAPPING[config["model_type"]]
    return kind.from_dict(kind._decode_special_floats(copy.deepcopy(config)))


def saved(config):
    config = json.loads(loaded(config).to_json_string())
    for section in sections.every(config):
        for key in section.keys() & NOISE:
            del section[key]
    return config


def as_older_files_are(config, rng):
    """Without keys that the config class derives, and with the older spelling of the rotation."""
    meant = saved(config)

    def keep(candidate):
        try:
            return candidate if saved(candidate) == meant else config
        except Exception:  # the class needs the key
            return config

    for key in [*DERIVED.split(), "rope_parameters"]:
        candidate = copy.deepcopy(config)
        for section in sections.text(candidate):
            value = section.pop(key, None)
            if key == "rope_parameters" and value and "rope_theta" in value:
                section["rope_theta"] = value.pop("rope_theta")
                section["rope_scaling"] = None if value == {"rope_type": "default"} else value
        if candidate != config and rng.random() < 0.7:
            config = keep(candidate)
    return config


def take_step(config):
    """What the job's settings depend on."""
    kind = getattr(transformers, config["architectures"][0])
    with torch.device("cuda"), initialization.no_init_weights():
        model = kind._from_config(loaded(config), dtype=torch.bfloat16)
    ids = torch.full((2, TOKENS), 5, device="cuda")
    is_classifier = "Classification" in kind.__name__
    labels = torch.ones(2, dtype=torch.int64, device="cuda") if is_classifier else ids.clone()
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    model.config.use_cache = False
    outputs = model.cuda().train()(
        input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels
    )
    if not outputs.loss.requires_grad:
        raise ValueError("the loss has no gradient")
    linear = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    names = [name for name, x in model.named_modules() if type(x) in linear]
    blocks = [name for name in names if any(part.isdigit() for part in name.split(".")[:-1])]
    blocks = [name for name in blocks if "vis" not in name and "audio" not in name]
    return settings.Traits(
        allocations=torch.cuda.memory_stats()["allocation.all.allocated"] - before,
        sdpa=model.config._attn_implementation == "sdpa",
        checkpoints=model.supports_gradient_checkpointing,
        linears=sorted({name.split(".")[-1] for name in blocks if not name[-1].isdigit()}),
    )


def changed(config, steps, seed):
    config = copy.deepcopy(config)
    for step in steps:
        step(config, random.Random(f"{seed} {step.__name__}"))
    return config


def draw_config(seed_config, seed, wanted, unfit):
    """Applies the `wanted` changes that the model survives, and adds the rest to `unfit`."""
    order = [*seeds.COMPLETIONS, changes.depth]
    best = None

    def attempt(steps):
        nonlocal best
        config = copy.deepcopy(seed_config)
        for completion in (step for step in steps if step in seeds.COMPLETIONS):
            completion(config)
        config = saved(changed(config, [order[-1], *(x for x in steps if x not in order)], seed))
        best = config, steps, take_step(config)

    def extend(kept, steps, is_known_to_fail=False):
        if not is_known_to_fail:
            try:
                attempt(kept + steps)
                return kept + steps
            except Exception:
                gc.collect()
        if len(steps) == 1:
            unfit.add(steps[0].__name__)
            return kept
        half = len(steps) // 2
        more = extend(kept, steps[:half])
        return extend(more, steps[half:], len(more) == len(kept) + half)

    def has_effect(step):
        config = copy.deepcopy(seed_config)
        step(config, *[random.Random(f"{seed} {step.__name__}")] * (step not in order))
        return config != seed_config

    wanted = [step for step in wanted if step.__name__ not in unfit and has_effect(step)]
    try:
        attempt(wanted)
    except Exception:
        attempt([])
        extend([], wanted, is_known_to_fail=True)
    return best


def draw_jobs(model_type, round_):
    classes, default = seeds.classes_of(model_type), seeds.repaired(model_type)
    classifier = auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES.get(model_type)
    jobs, unfit = [], set()
    for kind, (task, name) in settings.kinds(model_type, classes, classifier):
        seed = f"{model_type} {kind} {round_}"
        rng = random.Random(seed)
        config = copy.deepcopy(default) | {"architectures": [name]}
        if task == "causal-lm" and config.get("is_decoder") is False and len(classes) > 1:
            config["is_decoder"] = True
        if task == "seq-cls":
            for section in [config, *sections.text(config)]:
                section["pad_token_id"] = 0
        wanted = seeds.COMPLETIONS if kind == "plain" or rng.random() < 0.6 else []
        wanted = [*wanted, *changes.SIZES, *changes.switches(config, rng, 0.25 * (kind != "plain"))]
        try:
            config, steps, traits = draw_config(config, seed, wanted, unfit)
        except Exception:
            if not jobs:
                raise
            continue
        config = as_older_files_are(config, rng) if rng.random() < 0.5 else config
        job = {"name": f"{model_type}-{kind}", "config": config}
        job |= settings.draw(kind, task, config, traits, rng)
        completions = [step.__name__ for step in steps if step in seeds.COMPLETIONS]
        jobs.append(job | ({"completions": completions} if completions else {}))
    return jobs


def outcome(model_type, round_):
    try:
        return {"jobs": draw_jobs(model_type, round_)}
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if "/dryfit/" not in frame.filename][-1]
        message = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        return {"jobs": [], "why": f"{Path(place.filename).name}:{place.lineno}: {message}"}


def main(round_, *model_types):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    values.install()
    for model_type in model_types or seeds.model_types():
        getattr(transformers, seeds.classes_of(model_type)[0][1], None)  # before the fork
        gc.freeze()
        if os.fork() == 0:
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            print(json.dumps({"type": model_type} | outcome(model_type, round_)), flush=True)
            os._exit(0)
        if status := os.wait()[1]:
            why = f"its step ends in {signal.Signals(status & 0x7F).name}"
            print(json.dumps({"type": model_type, "jobs": [], "why": why}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # Triton would list its objects as leaked
