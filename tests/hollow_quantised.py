"""The names, shapes and dtypes under which quantised checkpoints store their weights."""

import json
import math

import torch
from transformers.pytorch_utils import Conv1D


def hole(dtype, *shape):
    return torch.empty(shape, dtype=dtype, device="meta")


def bitsandbytes(weight, config):
    if config.get("load_in_8bit"):
        return {
            "weight": weight.to(torch.int8),
            "SCB": hole(torch.float32, len(weight)),
            "weight_format": hole(torch.uint8),
        }
    storage = getattr(torch, config.get("bnb_4bit_quant_storage", "uint8"))
    nested = config.get("bnb_4bit_use_double_quant")
    blocks = math.ceil(weight.numel() / 64)
    dtype = str(weight.dtype).removeprefix("torch.")
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": dtype, "shape": list(weight.shape)}
    tensors = {
        "weight": hole(storage, weight.numel() // 2 // storage.itemsize, 1),
        "weight.absmax": hole(torch.uint8 if nested else torch.float32, blocks),
        "weight.quant_map": hole(torch.float32, 16),
    }
    if nested:
        state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": 0.0}
        tensors["weight.nested_absmax"] = hole(torch.float32, math.ceil(blocks / 256))
        tensors["weight.nested_quant_map"] = hole(torch.float32, 256)
    text = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    return tensors | {"weight.quant_state.bitsandbytes__nf4": text}


def fp8(weight, config):
    sides = config.get("weight_block_size", [128, 128])
    blocks = [math.ceil(size / side) for size, side in zip(weight.shape, sides or [], strict=False)]
    return {
        "weight": weight.to(torch.float8_e4m3fn),
        "weight_scale_inv": hole(torch.float32, *blocks),
    }


def gptq_or_awq(weight, config):
    outputs, inputs = weight.shape
    group, in_a_word = config.get("group_size", 128), 32 // config["bits"]
    groups = math.ceil(inputs / group) if group > 0 else 1
    tensors = {
        "qzeros": hole(torch.int32, groups, outputs // in_a_word),
        "scales": hole(torch.float16, groups, outputs),
    }
    if config["quant_method"] == "awq":
        return tensors | {"qweight": hole(torch.int32, inputs, outputs // in_a_word)}
    return tensors | {
        "qweight": hole(torch.int32, inputs // in_a_word, outputs),
        "g_idx": torch.arange(inputs, dtype=torch.int32) // (group if group > 0 else inputs),
    }


def mxfp4(tensors):
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = hole(torch.uint8, experts, outputs, inputs // 32, 16)
        tensors[f"{name}_scales"] = hole(torch.uint8, experts, outputs, inputs // 32)
    return tensors


LINEAR = {"bitsandbytes": bitsandbytes, "fp8": fp8, "gptq": gptq_or_awq, "awq": gptq_or_awq}


def stored(model, tensors, config):
    """`tensors`, which are the model's parameters, as a checkpoint of this config has them."""
    from transformers.quantizers.base import HfQuantizer
    from transformers.quantizers.quantizers_utils import should_convert_module

    method = config["quant_method"]
    if method == "mxfp4":
        return mxfp4(tensors)
    skipped = HfQuantizer.get_modules_to_not_convert(
        model,
        config.get("llm_int8_skip_modules", config.get("modules_to_not_convert")),
        model._keep_in_fp32_modules,
        add_default_skips=method == "awq",
    )
    for name, module in model.named_modules():
        if type(module) in (torch.nn.Linear, Conv1D) and should_convert_module(name, skipped):
            weight = tensors.pop(f"{name}.weight")
            parts = LINEAR[method](weight.T if type(module) is Conv1D else weight, config)
            tensors |= {f"{name}.{part}": tensor for part, tensor in parts.items()}
    return tensors
