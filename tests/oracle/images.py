"""Samples with images, from the type's own image processor, and the freezing of a model's parts."""

import inspect

import torch
import transformers

from dryfit.record.conventions import RELATIVES, TYPE_IDS

OF_TEXT = {"input_ids", "attention_mask", "labels", "cross_attention_mask", *TYPE_IDS}
TOWERS = {"vision_tower", "visual", "vision_model", "vision_encoder", "audio_tower"}
PROJECTORS = {
    "multi_modal_projector",
    "merger",
    "connector",
    "vision_projection",
    "embed_vision",
    "embed_audio",
}
LEADING_TOKENS = 4


def processor_for(config, job):
    """With the sizes that a checkpoint's preprocessor_config.json would repeat from its config."""
    kind = transformers.CONFIG_MAPPING[RELATIVES.get(config.model_type, config.model_type)]
    cls = transformers.IMAGE_PROCESSOR_MAPPING[kind]["torchvision"]
    tower = config.vision_config
    side = getattr(tower, "image_size", None)
    side = side[0] if isinstance(side, (list, tuple)) else side
    square = {"height": side, "width": side}
    options = {}
    if hasattr(cls, "merge_size"):
        options = {key: getattr(tower, key) for key in ("patch_size", "temporal_patch_size")}
        edges = {"shortest_edge": job.get("min_pixels", cls.size["shortest_edge"])}
        edges["longest_edge"] = job.get("max_pixels", 1 << 40)
        options |= {"merge_size": tower.spatial_merge_size, "size": edges}
    elif hasattr(cls, "max_soft_tokens"):
        options = {key: getattr(tower, key) for key in ("patch_size", "pooling_kernel_size")}
    elif hasattr(cls, "max_image_size"):
        options = {"size": {"longest_edge": 4 * side}, "max_image_size": {"longest_edge": side}}
    elif "longest_edge" in cls.size:
        unit = tower.patch_size * getattr(config, "spatial_merge_size", 1)
        options = {"size": {"longest_edge": side}, "patch_size": {"height": unit, "width": unit}}
    elif hasattr(cls, "crop_size"):
        options = {"size": {"shortest_edge": side}, "crop_size": square}
    else:
        options = {"size": square, "crop_to_patches": True}
    return cls(**options)


def processed(config, job):
    from PIL import Image  # the environments of older releases do without it

    sides = [int(side) for side in str(job["image_size"]).split("x")]
    image = Image.new("RGB", (sides[-1], sides[0]), "white")
    return processor_for(config, job)([[image] * job["images"]], return_tensors="pt")


def placeholders(config, made, images):
    """In a sample. The model itself checks that its features are as many."""
    tower, pixels = config.vision_config, made["pixel_values"]
    if "image_grid_thw" in made:
        return int(made["image_grid_thw"].prod(-1).sum()) // tower.spatial_merge_size**2
    if "num_soft_tokens_per_image" in made:
        return int(sum(made["num_soft_tokens_per_image"]))
    if "aspect_ratio_ids" in made:
        return images
    tiles = pixels.shape[:-3].numel()
    for key in ("mm_tokens_per_image", "image_seq_length"):
        if getattr(config, key, None):
            return tiles * getattr(config, key)
    patch = tower.patch_size if isinstance(tower.patch_size, int) else tower.patch_size[0]
    for key in ("scale_factor", "downsample_factor", "spatial_merge_size"):
        patch *= getattr(config, key, 1)
    patch /= getattr(tower, "pixel_shuffle_ratio", 1)
    return tiles * int(pixels.shape[-2] // patch) * int(pixels.shape[-1] // patch)


def give_values_to_pooler():
    """Gemma 4 finds its unpadded tokens from floats, which have no values on the virtual GPU."""
    from transformers.models.gemma4.modeling_gemma4 import Gemma4VisionPooler

    pool = Gemma4VisionPooler._avg_pool_by_positions

    def with_true_mask(self, hidden_states, positions, length):
        tokens = (positions[..., 0] >= 0).sum(1, keepdim=True) * length // positions.shape[1]
        pooled = pool(self, hidden_states, positions, length)[0]
        return pooled, torch.arange(length, device=positions.device) < tokens

    Gemma4VisionPooler._avg_pool_by_positions = with_true_mask


def add_to(sample, job, config):
    made = processed(config, job)
    if "image_position_ids" in made:
        give_values_to_pooler()
    taken = inspect.signature(getattr(transformers, config.architectures[0]).forward).parameters
    count, length = placeholders(config, made, job["images"]), job["max_length"]
    assert LEADING_TOKENS + count < length, f"the images take {count} tokens"
    # A text token parts the images, where there is room for it.
    each = count // job["images"]
    gap = int(LEADING_TOKENS + count + job["images"] < length)
    types = ([0] * LEADING_TOKENS + ([1] * each + [0] * gap) * job["images"] + [0] * length)[
        :length
    ]
    added = {key: x for key, x in made.items() if key in taken and torch.is_tensor(x)}
    added["input_ids"] = [config.image_token_id if kind else 5 for kind in types]
    added |= {key: types for key in TYPE_IDS if key in taken}
    if "cross_attention_mask" in taken:
        tiles = made["aspect_ratio_mask"][0]
        added["cross_attention_mask"] = tiles.expand(length, -1, -1).clone()
    return sample | added


def collate(rows):
    """As a processor makes a batch: what belongs to the images is joined, and not stacked."""
    batch = transformers.default_data_collator(rows)
    return {key: x if key in OF_TEXT else x.flatten(0, 1) for key, x in batch.items()}


def is_frozen(job, name):
    path = set(name.split("."))
    if path & PROJECTORS:
        return job.get("freeze_multi_modal_projector", False)
    return job.get("freeze_vision_tower" if path & TOWERS else "freeze_language_model", False)


def freeze(model, job):
    """A frozen part also loses its adapters, as if they had never been added."""
    for name, module in list(model.named_modules()):
        if hasattr(module, "lora_A") and is_frozen(job, name):
            model.set_submodule(name, module.get_base_layer())
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(parameter.requires_grad and not is_frozen(job, name))
