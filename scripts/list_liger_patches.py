"""Writes data/liger.json: what use_liger_kernel changes in each model that Liger knows.

Run it as `python scripts/list_liger_patches.py` in the tests' environment. It needs no GPU: each
model is built on the meta device, patched as the Trainer does it, and compared with what it was.
"""

from __future__ import annotations

import inspect
import json
import multiprocessing
import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers
from liger_kernel.transformers import monkey_patch  # type: ignore[import-untyped]
from transformers.models.auto import modeling_auto

FORMAT = 1
OUT = Path(__file__).parents[1] / "data" / "liger.json"
CLASSES = (
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)
ENOUGH_LAYERS = 12  # to have every kind of layer


def build(name: str) -> Any:
    model_class = getattr(transformers, name)
    config = model_class.config_class()
    text = config.get_text_config()
    text.num_hidden_layers = min(text.num_hidden_layers, ENOUGH_LAYERS)
    # Some default configs leave these to the checkpoint.
    for key, value in (("head_dim", 128), ("num_key_value_heads", text.num_attention_heads)):
        if vars(text).get(key, value) is None:
            setattr(text, key, value)
    with torch.device("meta"):
        return model_class(config)


def functions_of(model: Any) -> dict[tuple[str, str], Any]:
    """Those of the files that the model is written in, and of torch.nn.functional."""
    files = {type(module).__module__ for module in model.modules()} | {"torch.nn.functional"}
    return {
        (file, name): value
        for file in files
        for name, value in vars(sys.modules[file]).items()
        if callable(value) and not inspect.isclass(value)
    }


def forward_of(module: Any) -> Any:
    return getattr(module.forward, "__func__", module.forward)


def kernel_of(module: Any) -> str:
    name: str = forward_of(module).__qualname__.removesuffix(".forward")
    return name + (" in place" if getattr(module, "in_place", False) else "")


def find_patches(name: str) -> dict[str, Any]:
    model = build(name)
    functions = functions_of(model)
    forwards = {module: forward_of(module) for module in model.modules()}
    monkey_patch._apply_liger_kernel_to_instance(model=model)
    modules: dict[str, set[str]] = {}
    for path, module in model.named_modules():
        if path and forward_of(module) is not forwards.get(module):
            modules.setdefault(kernel_of(module), set()).add(re.sub(r"\.\d+\b", ".*", path))
    own = forward_of(model)
    patches = {
        "model_type": model.config.model_type,
        "forward": None if own is forwards[model] else f"{own.__module__}.{own.__name__}",
        "functions": {
            key[1]: value.__name__
            for key, value in sorted(functions_of(model).items())
            if functions.get(key, value) is not value
        },
        "modules": {kernel: sorted(paths) for kernel, paths in sorted(modules.items())},
    }
    # For some models this switch replaces a class that their loss no longer uses.
    monkey_patch._apply_liger_kernel_to_instance(
        model=model, cross_entropy=True, fused_linear_cross_entropy=False
    )
    return patches | {"unfused_loss": "liger" in torch.nn.functional.cross_entropy.__name__}


def main() -> None:
    known = monkey_patch.MODEL_TYPE_TO_APPLY_LIGER_FN
    names = sorted({table[kind] for table in CLASSES for kind in known if kind in table})
    for name in names:
        getattr(transformers, name)
    # Liger also patches classes and files, so each model gets a process of its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        models = dict(zip(names, pool.map(find_patches, names, chunksize=1)))
    made_by = {name: version(name) for name in ("liger-kernel", "transformers")}
    document = {"format": FORMAT, "releases": made_by, "models": models}
    OUT.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
