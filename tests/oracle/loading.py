"""Loads and adapts a model as a training script would."""

import importlib.util
import json
import os
import re

import peft
import torch
import transformers

import dryfit
import hollow
from dryfit import applying
from oracle import flash, ranks

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "auto": "auto"}
HEADS = {
    "causal-lm": (transformers.AutoModelForCausalLM, "CAUSAL_LM"),
    "seq-cls": (transformers.AutoModelForSequenceClassification, "SEQ_CLS"),
    "qa": (transformers.AutoModelForQuestionAnswering, "QUESTION_ANS"),
    "masked-lm": (transformers.AutoModelForMaskedLM, None),
    "seq2seq": (transformers.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"),
    "embedding": (transformers.AutoModel, "FEATURE_EXTRACTION"),
    "image-cls": (transformers.AutoModelForImageClassification, None),
    "image-to-text": (transformers.AutoModelForImageTextToText, None),
    "speech-to-text": (transformers.AutoModelForSpeechSeq2Seq, None),
}
IS_V5 = int(transformers.__version__.split(".")[0]) >= 5


def names(job, setting):
    value = job.get(setting)
    is_text = not value or value == "all-linear" or re.search(r"[*+?|^\\(]", value)
    return value if is_text else value.split(",")


def is_sharded(job):
    return "fsdp" in job or job.get("zero_stage") == 3


def lora_config(job):
    task = job.get("task", "causal-lm")
    return peft.LoraConfig(
        task_type=HEADS[task][1],
        r=job["lora_r"],
        target_modules=names(job, "lora_target_modules"),
        target_parameters=names(job, "lora_target_parameters"),
        exclude_modules=names(job, "lora_exclude_modules"),
        rank_pattern=json.loads(job.get("lora_rank_pattern", "{}")),
        use_dora=job.get("use_dora", False),
        lora_dropout=job.get("lora_dropout", 0.0),
        modules_to_save=["classifier"]
        if task == "image-cls"
        else names(job, "lora_modules_to_save"),
    )


def stored_quantisation_options(quantisation, job):
    """For a checkpoint that is already quantised."""
    # Its tensors would race to the device on four threads, and no two runs would be the same.
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    options = {"device_map": None if job.get("num_processes", 1) > 1 else {"": 0}}
    if quantisation["quant_method"] == "mxfp4":
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    # GPTQModel's first choice is Marlin, which cannot train. These two need no CUDA compiler.
    if quantisation["quant_method"] == "gptq":
        options["quantization_config"] = transformers.GPTQConfig(4, backend="auto_trainable")
    if quantisation["quant_method"] == "awq":
        options["quantization_config"] = transformers.AwqConfig(backend="gemm_triton")
    if quantisation["quant_method"] == "fp8" and importlib.util.find_spec("finegrained_fp8"):
        fp8 = importlib.import_module("transformers.integrations.finegrained_fp8")
        fp8.lazy_load_kernel = lambda _: importlib.import_module("finegrained_fp8")
        fp8.is_deepgemm_loadable = lambda: False
    return options


def packed_elements(model):
    """What a count of parameters lacks: the weights that are buffers, less the scales of FP8."""
    layers = [module for module in model.modules() if "qweight" in module._buffers]
    biases = sum(layer.out_features for layer in layers if layer._buffers.get("bias") is not None)
    scales = sum(p.numel() for name, p in model.named_parameters() if name.endswith("scale_inv"))
    return sum(layer.in_features * layer.out_features for layer in layers) + biases - scales


def loading_options(folder, job):
    """Writes the checkpoint, and returns the arguments of from_pretrained."""
    dtype = DTYPES[job["dtype"]] if "dtype" in job else None
    config = json.loads((folder / "config.json").read_text())
    stored = config.get("torch_dtype") or config.get("dtype") or "float32"
    given = isinstance(dtype, torch.dtype)
    auto_class = HEADS[job.get("task", "causal-lm")][0]
    hollow.write_checkpoint(folder, auto_class, dtype if given else getattr(torch, stored))
    options = {"dtype" if IS_V5 else "torch_dtype": dtype} if dtype else {}
    options |= ranks.loading_options(job)
    if job.get("attn_implementation", "flash_attention_2") != "flash_attention_2":
        options["attn_implementation"] = job["attn_implementation"]
    if "quantization_config" in config:
        options |= stored_quantisation_options(config["quantization_config"], job)
    elif job.get("load_in_4bit") or job.get("load_in_8bit"):
        options["device_map"] = None if job.get("zero_stage") == 3 else {"": 0}
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=job.get("load_in_4bit", False),
            load_in_8bit=job.get("load_in_8bit", False),
            bnb_4bit_quant_type="nf4",
            llm_int8_skip_modules=["qa_outputs"] if job.get("task") == "qa" else None,
            bnb_4bit_use_double_quant=job.get("use_bnb_nested_quant", False),
            bnb_4bit_compute_dtype=dtype if given else stored if IS_V5 else "float16",
            bnb_4bit_quant_storage=dtype if is_sharded(job) else None,
        )
    return options


def load_model(folder, job, options):
    model = HEADS[job.get("task", "causal-lm")][0].from_pretrained(folder, **options)
    if job.get("attn_implementation") == "flash_attention_2":
        flash.enable(model)
    if job.get("cut_cross_entropy"):
        importlib.import_module("cut_cross_entropy.transformers.patch").cce_patch(model)
    is_quantised = getattr(model, "is_quantized", False)
    usual = "none" if is_sharded(job) else "all"
    if is_quantised and job.get("kbit_upcast", usual) != "none":
        loaded = model.dtype
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
        if job.get("kbit_upcast") == "norms":
            for name, module in model.named_modules():
                if isinstance(module, torch.nn.Embedding) or name in ("lm_head", "score"):
                    module.to(loaded)

    if "lora_r" in job:
        model = peft.get_peft_model(model, lora_config(job))
        if job.get("gradient_checkpointing") and job.get("use_reentrant", not IS_V5):
            model.enable_input_require_grads()
    elif "trainable_modules" in job:
        model.requires_grad_(False)
    for name, parameter in model.named_parameters():
        if any(part in name for part in names(job, "trainable_modules") or []):
            parameter.requires_grad_(True)
    return with_levers(model, job)


def with_levers(model, job):
    dryfit.apply(model, {name: job[name] for name in applying.LEVERS if name in job})
    return model
