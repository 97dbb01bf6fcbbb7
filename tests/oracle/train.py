"""One job, given as dryfit's settings, trained for a few steps with the real libraries."""

import contextlib
import json
import math

import peft
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

import hollow
from oracle import flash

STEPS = 3
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "auto": "auto"}
HEADS = {
    "causal-lm": (transformers.AutoModelForCausalLM, "CAUSAL_LM"),
    "seq-cls": (transformers.AutoModelForSequenceClassification, "SEQ_CLS"),
    "qa": (transformers.AutoModelForQuestionAnswering, "QUESTION_ANS"),
}
BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}
IS_V5 = int(transformers.__version__.split(".")[0]) >= 5


def checkpointing_options(job):
    return {"use_reentrant": job["use_reentrant"]} if "use_reentrant" in job else None


def load_model(folder, job):
    auto_class, task_type = HEADS[job.get("task", "causal-lm")]
    dtype = DTYPES[job["dtype"]] if "dtype" in job else None
    stored = json.loads((folder / "config.json").read_text()).get("torch_dtype", "float32")
    given = isinstance(dtype, torch.dtype)
    hollow.write_checkpoint(folder, auto_class, dtype if given else getattr(torch, stored))
    options = {"dtype" if IS_V5 else "torch_dtype": dtype} if dtype else {}
    wants_flash = job.get("attn_implementation") == "flash_attention_2"
    if "attn_implementation" in job and not wants_flash:
        options["attn_implementation"] = job["attn_implementation"]
    quantised = job.get("load_in_4bit") or job.get("load_in_8bit")
    if quantised:
        options["device_map"] = {"": 0}
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=job.get("load_in_4bit", False),
            load_in_8bit=job.get("load_in_8bit", False),
            bnb_4bit_quant_type="nf4",
            llm_int8_skip_modules=["qa_outputs"] if job.get("task") == "qa" else None,
            bnb_4bit_use_double_quant=job.get("use_bnb_nested_quant", False),
            bnb_4bit_compute_dtype=dtype if given else stored if IS_V5 else "float16",
        )
    model = auto_class.from_pretrained(folder, **options)
    if wants_flash:
        flash.enable(model)
    if quantised and job.get("kbit_upcast") != "none":
        loaded = model.dtype
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
        if job.get("kbit_upcast") == "norms":
            for name, module in model.named_modules():
                if isinstance(module, torch.nn.Embedding) or name in ("lm_head", "score"):
                    module.to(loaded)

    def names(setting):
        value = job.get(setting)
        return value.split(",") if value and value != "all-linear" else value

    if "lora_r" in job:
        lora = peft.LoraConfig(
            task_type=task_type,
            r=job["lora_r"],
            target_modules=names("lora_target_modules"),
            lora_dropout=job.get("lora_dropout", 0.0),
            modules_to_save=names("lora_modules_to_save"),
        )
        model = peft.get_peft_model(model, lora)
        if job.get("gradient_checkpointing") and job.get("use_reentrant", not IS_V5):
            model.enable_input_require_grads()
    elif "trainable_modules" in job:
        model.requires_grad_(False)
    for name, parameter in model.named_parameters():
        if any(part in name for part in names("trainable_modules") or []):
            parameter.requires_grad_(True)
    return model


def samples(job):
    batch, length = job["per_device_train_batch_size"], job["max_length"]
    padded = job.get("padded", batch > 1 and not job.get("packing"))
    targets = {
        "causal-lm": {"labels": [5] * length},
        "seq-cls": {"labels": 1},
        "qa": {"start_positions": 1, "end_positions": 2},
    }[job.get("task", "causal-lm")]
    # One pad token a row: the most that a padded batch of this length can hold.
    mask = [1] * (length - 1) + [int(not padded)]
    sample = {"input_ids": [5] * length, "attention_mask": mask, **targets}
    return [sample] * (batch * job.get("gradient_accumulation_steps", 1) * (STEPS + 1))


def run_trainer(model, job, folder):
    passed = (
        "per_device_train_batch_size gradient_accumulation_steps bf16 fp16 optim max_grad_norm "
        "gradient_checkpointing use_liger_kernel"
    )
    options = {name: job[name] for name in passed.split() if name in job}
    if "use_cache" in job:
        model.config.use_cache = job["use_cache"]
        options.update({"use_cache": job["use_cache"]} if IS_V5 else {})
    arguments = transformers.TrainingArguments(
        output_dir=str(folder / "output"),
        max_steps=STEPS,
        gradient_checkpointing_kwargs=checkpointing_options(job),
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    transformers.Trainer(model=model, args=arguments, train_dataset=samples(job)).train()


def plain_optimizer(name, parameters):
    if "8bit" in name:
        import bitsandbytes

        return bitsandbytes.optim.AdamW8bit(parameters, is_paged="paged" in name)
    if name == "sgd":
        return torch.optim.SGD(parameters)
    return torch.optim.AdamW(parameters, fused=name == "adamw_torch_fused" or None)


def run_plain_loop(model, job):
    model.cuda().train()
    if job.get("gradient_checkpointing"):
        model.gradient_checkpointing_enable(checkpointing_options(job))
    if "use_cache" in job:
        model.config.use_cache = job["use_cache"]
    trainable = [p for p in model.parameters() if p.requires_grad]
    optimizer = plain_optimizer(job["optim"], trainable)
    half = torch.bfloat16 if job.get("bf16") else torch.float16 if job.get("fp16") else None
    scaler = torch.amp.GradScaler(enabled=half == torch.float16)
    rows = transformers.default_data_collator(samples(job)[: job["per_device_train_batch_size"]])
    keep = job.get("keep_outputs", "no")
    for _ in range(STEPS):
        for _ in range(job.get("gradient_accumulation_steps", 1)):
            batch = {name: tensor.cuda() for name, tensor in rows.items()}
            with torch.autocast("cuda", half, enabled=half is not None):
                outputs = model(**batch)
            loss = outputs.loss
            if keep == "no":
                del outputs
            scaler.scale(loss).backward()
            if keep == "backward":
                del outputs
        if job.get("max_grad_norm", 1.0) > 0:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(trainable, job.get("max_grad_norm", 1.0))
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def count_parameters(model):
    def elements(parameter):
        state = getattr(parameter, "quant_state", None)
        return math.prod(state.shape) if state else parameter.numel()

    return {
        "total": sum(elements(p) for p in model.parameters()),
        "trainable": sum(elements(p) for p in model.parameters() if p.requires_grad),
    }


def train(folder, job):
    """Runs the job on the model in `folder`, and returns its parameter counts."""
    model = load_model(folder, job)
    backend = job.get("sdpa_backend")
    with sdpa_kernel(BACKENDS[backend]) if backend else contextlib.nullcontext():
        if job.get("framework") == "plain" or job.get("keep_outputs", "no") != "no":
            run_plain_loop(model, job)
        else:
            run_trainer(model, job, folder)
    return count_parameters(model)
