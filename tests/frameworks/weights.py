"""weights.py FOLDER...: gives each config hollow weights and a small tokenizer."""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto

import hollow
from programs.models import write_json, write_tokenizer

IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


class Named:
    """As an Auto class, for the class that a config names."""

    @staticmethod
    def from_config(config):
        return getattr(transformers, config.architectures[0])._from_config(config)


def write(folder):
    config = json.loads((folder / "config.json").read_text())
    names = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if "vision_config" in config:
        names = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    if "architectures" not in config:  # the catalog leaves the usual class out
        write_json(
            folder / "config.json", config | {"architectures": [names[config["model_type"]]]}
        )
    dtype = config.get("torch_dtype") or config.get("dtype") or "float32"
    hollow.write_checkpoint(folder, Named, getattr(torch, dtype))
    write_json(folder / "generation_config.json", IDS)
    write_tokenizer(folder)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        write(Path(name))
