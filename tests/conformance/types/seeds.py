"""Full-size configs for the recorder: a type's default, made to run and to use all its parts.

The rules look at keys, and never at a type's name.
"""

import importlib.util
import json
import math
import re
from pathlib import Path

import transformers
from transformers.models.auto import modeling_auto as auto

from conformance.types import sections
from program import ROOT

# A type's checkpoints usually name the first of its classes.
CLASSES = [
    ("causal-lm", auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES),
    ("seq2seq", auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES),
    ("masked-lm", auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
    ("causal-lm", auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
]
# For keys that a default leaves empty, and that its model needs.
NEEDED = {
    "num_experts": 8,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "moe_intermediate_size": 1024,
    "n_shared_experts": 1,
    "n_group": 1,
    "topk_group": 1,
    "vocab_size": 32000,
    "rms_norm_eps": 1e-6,
    "indexer_budget": 2048,
    "indexer_compress_ratio": 4,
    "indexer_head_dim": 128,
    "indexer_kv_heads": 1,
    "indexer_n_heads": 16,
}
KINDS = ["full_attention", "sliding_attention", "linear_attention", "conv"]


def model_types():
    return sorted({name for _, names in CLASSES for name in names})


def classes_of(model_type):
    """(task, class) for each of the type's tasks."""
    tasks = {}
    for task, names in CLASSES:
        if model_type in names:
            # Decoders that listen are listed as sequence-to-sequence.
            is_decoder = task == "seq2seq" and not is_encoder_decoder(model_type)
            tasks.setdefault("causal-lm" if is_decoder else task, names[model_type])
    # A class under two tasks has the first.
    by_class = {name: task for task, name in reversed(tasks.items())}
    return [(task, name) for task, name in tasks.items() if by_class[name] == task]


def is_encoder_decoder(model_type):
    return transformers.CONFIG_MAPPING[model_type].is_encoder_decoder


def as_dict(config):
    return json.loads(config.to_json_string(use_diff=False))


def source(model_type):
    module = transformers.CONFIG_MAPPING[model_type].__module__
    spec = importlib.util.find_spec(module.replace(".configuration_", ".modeling_"))
    return Path(spec.origin).read_text() if spec else ""


def source_of(section, config):
    name = section.get("model_type")
    return source(name if name in transformers.CONFIG_MAPPING else config["model_type"])


def fill_in(section):
    if section.get("vocab_size", 0) is None:
        section |= {key: 1 for key, x in section.items() if key.endswith("_id") and x is None}
    section |= {key: x for key, x in NEEDED.items() if section.get(key, 0) is None}
    for key, kinds in [
        ("layer_types", ["full_attention"]),
        ("mlp_layer_types", ["dense", "sparse"]),
    ]:
        if section.get(key, 0) is None:
            section[key] = kinds[:1] + kinds[-1:] * (section["num_hidden_layers"] - 1)


def repair_heads(section):
    hidden, heads = section.get("hidden_size"), section.get("num_attention_heads")
    if type(hidden) is not int or type(heads) is not int:
        return
    if section.get("head_dim") is None and (hidden % heads or "head_dim" in section):
        section["head_dim"] = 128 if hidden % heads else hidden // heads
    shared = section.get("num_key_value_heads", heads)
    if shared is None or (type(shared) is int and heads % shared):
        section["num_key_value_heads"] = math.gcd(heads, shared or heads)


def repair_rotation(section, code):
    """Time, height and width must share the rotated pairs of a head between them."""
    rope = section.get("rope_parameters") or {}
    if "rope_type" not in rope or not re.search(r"split\((self\.)?mrope_section", code):
        return
    head = section.get("head_dim") or section["hidden_size"] // section["num_attention_heads"]
    pairs = int(head * rope.get("partial_rotary_factor", 1)) // 2
    if sum(rope.get("mrope_section") or ()) != pairs:
        side = pairs * 3 // 8
        rope["mrope_section"] = [pairs - 2 * side, side, side]


def repair_projection(config, tower):
    """So that an image's patches pool into whole tokens, as wide as the text's."""
    if "embed_dim" in tower and "mlp_ratio" in tower and "depth" in tower:
        tower["hidden_size"] = sections.first(sections.text(config)[0], sections.HIDDEN)
    if type(tower.get("image_size")) is int and type(tower.get("patch_size")) is int:
        if pooled := config.get("mm_tokens_per_image"):
            tower["image_size"] = tower["patch_size"] * math.isqrt(pooled) * 2
        elif factor := config.get("scale_factor"):
            tower["image_size"] = tower["patch_size"] * factor * 8
    if tower.get("model_type") == "siglip_vision_model":
        tower["vision_use_head"] = False  # as in every checkpoint that has such a tower
    if ratio := tower.get("pixel_shuffle_ratio"):
        tower["intermediate_size"] = round(tower["hidden_size"] / ratio**2)
        tower["vision_output_dim"] = tower.get("projector_output_dim")


def repaired(model_type):
    config = as_dict(transformers.AutoConfig.for_model(model_type))
    for section in sections.text(config):
        fill_in(section)
        repair_heads(section)
        repair_rotation(section, source_of(section, config))
        if (section.get("pad_token_id") or 0) >= section.get("vocab_size", math.inf):
            section["pad_token_id"] = 0
    if config.get("is_encoder_decoder"):
        for key in ("pad_token_id", "decoder_start_token_id"):
            config[key] = config.get(key) or 0
    if "self.config.vision_start_token_id" in source(model_type) and "audio_config" in config:
        config.setdefault("vision_start_token_id", 6)
    tower = config.get("vision_config") or {}
    if "out_hidden_size" in tower:
        tower["out_hidden_size"] = sections.first(sections.text(config)[0], sections.HIDDEN)
    if "head_dim" not in tower and tower.get("hidden_size", 0) % tower.get(
        "num_attention_heads", 1
    ):
        tower["num_attention_heads"] = math.gcd(tower["hidden_size"], 16)
    if tower:
        repair_projection(config, tower)
    return config


def with_towers(config):
    """Those that the default leaves out."""
    for key, kind in transformers.CONFIG_MAPPING[config["model_type"]].sub_configs.items():
        if config.get(key, 0) is None:
            name = f"{config['model_type']}_{key.removesuffix('_config')}"
            if kind is not transformers.AutoConfig:
                config[key] = as_dict(kind())
            elif name in transformers.CONFIG_MAPPING:
                config[key] = as_dict(transformers.AutoConfig.for_model(name))


def with_every_kind_of_layer(config):
    """That the model's source names."""
    for section in sections.text(config):
        if not (kinds := section.get("layer_types")):
            continue
        code = source_of(section, config)
        missing = [kind for kind in KINDS if f'"{kind}"' in code and kind not in kinds]
        if "sliding_window" not in section:
            missing = [kind for kind in missing if kind != "sliding_attention"]
        for place, kind in enumerate(missing, 1):
            kinds[place :: len(missing) + 1] = [kind] * len(kinds[place :: len(missing) + 1])
        if "sliding_attention" in missing:
            section["sliding_window"] = section["sliding_window"] or 4096
            section |= {"use_sliding_window": True} if "use_sliding_window" in section else {}


COMPLETIONS = [with_towers, with_every_kind_of_layer]


def write(model_type, completions, folder):
    """The repaired config and the one with `completions`, where they differ from the default."""
    config = repaired(model_type)
    seeds = {json.dumps(as_dict(transformers.AutoConfig.for_model(model_type)), indent=1): None}
    seeds.setdefault(json.dumps(config, indent=1), "repaired")
    for completion in COMPLETIONS:
        if completion.__name__ in completions:
            completion(config)
    seeds.setdefault(json.dumps(config, indent=1), "complete")
    for text, name in seeds.items():
        if name:
            (folder / model_type).mkdir(parents=True, exist_ok=True)
            (folder / model_type / f"{name}.json").write_text(text)


def write_catalog(folder):
    """Real models take turns that no default does."""
    for row in json.loads((ROOT / "data" / "models.json").read_text()):
        path = folder / row["config"]["model_type"] / f"{row['ids'][0].replace('/', '--')}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(row["config"]))
