"""Seeded changes that take a config away from the one that was recorded.

Each takes the config and a random generator. They look at keys, and never at a type's name. One
that a model does not survive is left out.
"""

import re
from fractions import Fraction

from conformance.types import sections
from conformance.types.sections import update

DEPTHS = (
    "|".join(sections.DEPTH) + r"|\w*(encoder|decoder|hidden|global|input|output|recurrent)_layers"
)
DEPTHS += r"|num_layers_per_stack|num_self_attends_per_block|\w+_num_layers|resampler_depth"
PLACES = r"\w*(_layers|_idxs|_indexes|_indices|_layer_ids)|vision_feature_layer"
MOST_LAYERS = 6
WIDTHS = "|".join(sections.HIDDEN) + r"|\w+_(hidden|embedding)_size|embedding_size|lru_width"
WIDTHS += r"|word_embed_proj_dim|mamba_d_ssm|axial_pos_embds_dim|ple_embed_dim"
HEAD_COUNTS = r"\w*(heads|n_head)(_per_layer)?"
SHARED_HEADS = r"\w*(key_value|kv|kv_n)_heads"
TIED_TO_HIDDEN = r"(out|text|image_text)_hidden_size|(projection|output|projector_output)_dim"
FEED_FORWARD = r"\w*(intermediate_size\w*|ffn_dim|ffn_hidden_size)|d_ff|dff|dim_ff|[nd]_inner"
FEED_FORWARD += r"|hidden_dim|feed_forward_size|share_expert_dim"
INNER = r"(q|kv)_lora_rank|\w*(state_size|d_state)|linear_(key|value)_head_dim|laurel_rank"
INNER += r"|hidden_size_per_layer_input|time_step_rank|mamba_dt_rank"
WINDOWS = r"sliding_window(_size)?|attention_chunk_size|attention_window_size|local_attention"
# They say how the model is called, and not what it is.
NOT_SWITCHES = r"is_\w*coder|output_\w+|return_dict|use_cache|add_cross_attention|_\w+|summary_\w+"
NOT_SWITCHES += r"|use_mamba_kernels|onnx_export"


def layers_to_keep(signatures, fewest):
    """The first few if they have every kind, else the first of each kind and the last."""
    firsts = sorted({signatures.index(signature) for signature in signatures})
    if firsts[-1] < MOST_LAYERS:
        return range(min(max(firsts[-1] + 1, fewest), len(signatures)))
    return sorted({*firsts[: MOST_LAYERS - 1], len(signatures) - 1})


def shorten(section, fewest):
    depth = sections.first(section, sections.DEPTH)
    places = [k for k, x in section.items() if re.fullmatch(PLACES, k) and isinstance(x, list)]
    lists = [k for k, x in section.items() if isinstance(x, list) and len(x) == depth]
    # A list of layers' numbers has no number twice.
    places = [
        key
        for key in places
        if all(type(x) is int for x in section[key]) and len({*section[key]}) == len(section[key])
    ]
    lists = [key for key in lists if key not in places and "token" not in key]
    signatures = [
        [section[key][layer] for key in lists if not isinstance(section[key][layer], float)]
        + [layer in section[key] for key in places]
        for layer in range(depth or 0)
    ]
    for key, most in [("first_k_dense_replace", 1), ("num_dense_layers", 1)]:
        update(section, key, lambda count, most=most: min(count, most))
    signatures = [str(signature) for signature in signatures]
    kept = list(layers_to_keep(signatures, fewest)) if depth else range(fewest)
    if section.get("num_kv_shared_layers"):  # each needs an earlier layer of its kind
        kept = [*kept[-2:], *kept[-2:]]
        section["num_kv_shared_layers"] = 2
    section |= {key: [section[key][layer] for layer in kept] for key in lists}
    for key in places:
        section[key] = [at for at, layer in enumerate(kept) if layer in section[key]] + [
            layer for layer in section[key] if -len(kept) <= layer < 0
        ]
    if overrides := section.get("per_layer_config"):
        overrides = {int(layer): x for layer, x in overrides.items()}
        section["per_layer_config"] = {
            str(at): overrides[layer] for at, layer in enumerate(kept) if layer in overrides
        }
    for key in sections.numbers(section, DEPTHS):
        if type(section[key]) is int and (len(kept) < section[key] or section[key] == depth):
            section[key] = len(kept)
    update(section, r"max_window_layers|\w+_layer_end_index", lambda _: len(kept) - 1)
    update(section, r"\w+_layer_period", lambda _: 2)
    update(section, r"\w+_layer_offset", lambda _: 1)


def depth(config, rng):
    fewest = rng.choice([2, 3])
    for section in sections.every(config):
        shorten(section, fewest)


def experts(config, rng):
    count, chosen = rng.choice([6, 12, 20]), rng.choice([2, 3])
    for section in sections.text(config):
        if sections.numbers(section, sections.EXPERTS):
            update(section, sections.EXPERTS, lambda _: count)
            update(section, sections.CHOSEN, lambda _: chosen)
            update(section, "n_group|num_expert_group", lambda groups: min(groups, 2))
            update(section, "topk_group", lambda _: 1)


def width(config, rng):
    """With as many heads as keep their size."""
    texts = sections.text(config)
    hidden = sections.first(texts[0], sections.HIDDEN)
    heads = sections.first(texts[0], sections.HEADS) or 16
    if not hidden:
        return
    scales = [Fraction(count, heads) for count in (4, 6, 8, 10, 12, 20, 24) if count != heads]
    aligned = ([scale for scale in scales if hidden * scale % unit == 0] for unit in (32, 8, 1))
    scales = next(filter(None, aligned), scales)
    wanted = rng.choice([640, 900, 1300])
    scale = min(scales, key=lambda scale: abs(hidden * scale - wanted))
    count = int(heads * scale)
    groups = rng.choice([groups for groups in (1, 2, 3, 4, 5) if count % groups == 0][-2:])
    for section in texts:
        shared = {key: section[key] for key in sections.numbers(section, SHARED_HEADS)}
        update(section, f"{WIDTHS}|{HEAD_COUNTS}", lambda size: max(1, round(size * scale)))
        section |= {key: groups if x > 1 else 1 for key, x in shared.items() if x != heads}
        update(section, "n_groups", lambda groups: min(groups, 2))
    for section in sections.every(config):
        for key in sections.numbers(section, TIED_TO_HIDDEN + "|hidden_size" * (section is config)):
            section[key] = round(hidden * scale) if section[key] == hidden else section[key]


def feed_forward(config, rng):
    hidden = sections.first(sections.text(config)[0], sections.HIDDEN) or 1024
    sizes = {}
    for section in sections.text(config):
        for key in sections.numbers(section, FEED_FORWARD):
            low, high = (0.4, 1.2) if re.search("moe|expert", key) else (1.5, 3.5)
            sizes.setdefault(key, 64 * max(1, round(hidden * rng.uniform(low, high) / 64)))
            update(section, key, lambda _, size=sizes[key]: size)


def head_size(config, rng):
    choices = rng.sample([64, 96, 160], 2)
    for section in sections.text(config):
        update(section, "head_dim|d_kv", lambda size: choices[choices[0] == size])


def shared_heads(config, rng):
    """Grouped-query attention where the default has none, and none where it has."""
    if rng.random() < 0.5:
        for section in sections.text(config):
            heads = sections.first(section, sections.HEADS)
            update(section, "num_key_value_heads", lambda x, n=heads: n // 2 if x == n else n)


def inner_sizes(config, rng):
    scale = rng.choice([Fraction(1, 2), Fraction(3, 4)])
    for section in sections.text(config):
        update(section, INNER, lambda size: max(1, int(size * scale)))


def vocabulary(config, rng):
    """Special tokens stay as far from its end as they were."""
    size, old = rng.randrange(1500, 5000), sections.text(config)[0].get("vocab_size") or 0
    tokens = r"\w+_(token_id|token_index|id|token_offset)|vocab_offset|mask_index"
    for section in sections.every(config):
        update(section, tokens, lambda x: x if x < 1000 else size - 1 - (old - 1 - x) % 400)
        update(section, r"\w*vocab\w*(?<!offset)", lambda x: size if x > 5000 or x == old else x)


def windows(config, rng):
    size = rng.choice([96, 160, 2048])
    for section in sections.text(config):
        update(section, WINDOWS, lambda _: size)


def flip(key):
    def change(config, _rng):
        value = not next(x[key] for x in [*sections.text(config), config] if key in x)
        for section in [config, *sections.text(config)]:
            section |= {key: value} if key in section else {}

    change.__name__ = f"flip {key}"
    return change


def switches(config, rng, share):
    """Flips of that `share` of the language model's switches. Tying and biases come first."""
    keys = {key for x in sections.text(config) for key in x if type(x[key]) is bool}
    keys |= config.keys() & {"tie_word_embeddings"}
    return [
        flip(key)
        for key in sorted(keys)
        if not re.fullmatch(NOT_SWITCHES, key)
        and rng.random() < (0.4 if re.search("bias|tie_", key) else share)
    ]


SIZES = [experts, width, feed_forward, head_size, shared_heads, inner_sizes, vocabulary, windows]
