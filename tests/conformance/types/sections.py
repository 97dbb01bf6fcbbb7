"""The parts of a config.json, and Transformers' several names for each concept."""

import re

HIDDEN = ("hidden_size", "d_model", "n_embd", "emb_dim", "dim", "embedding_dim")
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads")
HEADS += ("decoder_attention_heads", "num_decoder_attention_heads")
DEPTH = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers", "layers")
DEPTH += ("depth", "num_blocks", "num_decoder_layers")
EXPERTS = r"(moe_)?(num|n)_(local_|routed_)?experts"
CHOSEN = r"num_experts_per_tok(en)?|moe_(top_?)?k|top_k_experts"


def is_section(key, value):
    return isinstance(value, dict) and ("model_type" in value or key.endswith("n_config"))


def every(config):
    """The config and those nested in it."""
    yield config
    for key, value in config.items():
        if is_section(key, value):
            yield from every(value)


def text(config):
    """The sections that describe a language model."""
    found = [config[key] for key in ("text_config", "vlm_config", "decoder") if config.get(key)]
    if found:
        found += [config["encoder"]] if "encoder" in config else []
        return [section for outer in found for section in text(outer)]
    return [config, *(config[key] for key in ("attn_config", "ffn_config") if key in config)]


def first(section, names):
    """The value under the first of `names` that holds a whole number."""
    return next((section[name] for name in names if type(section.get(name)) is int), None)


def numbers(section, pattern):
    """The keys that match, and hold a whole number above zero or a list of them."""

    def is_size(value):
        return type(value) is int and value > 0

    return [
        key
        for key, value in section.items()
        if re.fullmatch(pattern, key)
        and (all(map(is_size, value)) and value if isinstance(value, list) else is_size(value))
    ]


def update(section, pattern, change):
    for key in numbers(section, pattern):
        value = section[key]
        section[key] = [*map(change, value)] if isinstance(value, list) else change(value)
