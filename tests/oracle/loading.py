"""Loads and adapts a model as a training script would."""

import json

import peft
import torch
import transformers

import dryfit
import hollow
from dryfit import applying
from oracle import flash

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
    return value.split(",") if value and value != "all-linear" else value


def is_sharded(job):
    return "fsdp" in job or job.get("zero_stage") == 3


def lora_config(job):
    task = job.get("task", "causal-lm")
    return peft.LoraConfig(
        task_type=HEADS[task][1],
        r=job["lora_r"],
        target_modules=names(job, "lora_target_modules"),
        lora_dropout=job.get("lora_dropout", 0.0),
        modules_to_save=["classifier"]
        if task == "image-cls"
        else names(job, "lora_modules_to_save"),
    )


def loading_options(folder, job):
    """Writes the checkpoint, and returns the arguments of from_pretrained."""
    dtype = DTYPES[job["dtype"]] if "dtype" in job else None
    stored = json.loads((folder / "config.json").read_text()).get("torch_dtype", "float32")
    given = isinstance(dtype, torch.dtype)
    auto_class = HEADS[job.get("task", "causal-lm")][0]
    hollow.write_checkpoint(folder, auto_class, dtype if given else getattr(torch, stored))
    options = {"dtype" if IS_V5 else "torch_dtype": dtype} if dtype else {}
    if job.get("attn_implementation", "flash_attention_2") != "flash_attention_2":
        options["attn_implementation"] = job["attn_implementation"]
    if job.get("load_in_4bit") or job.get("load_in_8bit"):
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
    if (
        "quantization_config" in options
        and job.get("kbit_upcast", "none" if is_sharded(job) else "all") != "none"
    ):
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
