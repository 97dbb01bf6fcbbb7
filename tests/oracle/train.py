"""One job, given as dryfit's settings, trained for a few steps with the real libraries."""

import contextlib
import json
import math
import sys

import torch
import torch._inductor.compile_fx  # bitsandbytes would import it in each job's fork, for 3 s
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.models.auto import modeling_auto as auto

from oracle import frameworks, images, loading, methods, muon, ranks, samples, varied

BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}
PASSED_ON = """per_device_train_batch_size gradient_accumulation_steps bf16 fp16 optim max_grad_norm
gradient_checkpointing use_liger_kernel per_device_eval_batch_size eval_accumulation_steps
optim_args weight_decay"""


def checkpointing_options(job):
    return {"use_reentrant": job["use_reentrant"]} if "use_reentrant" in job else None


def trainer_options(folder, job):
    options = {name: job[name] for name in PASSED_ON.split() if name in job}
    if "use_cache" in job and loading.IS_V5:
        options["use_cache"] = job["use_cache"]
    if "liger_kernel_config" in job:
        options["liger_kernel_config"] = json.loads(job["liger_kernel_config"])
    if "optim_target_modules" in job:
        options["optim_target_modules"] = loading.names(job, "optim_target_modules")
    if job.get("optim") == "muon":
        del options["optim"]
    if "per_device_eval_batch_size" in job:
        options |= {"eval_strategy": "steps", "eval_steps": samples.STEPS}
    return (
        options
        | ranks.trainer_options(job)
        | {
            "output_dir": str(folder / "output"),
            "max_steps": job.get("max_steps", samples.STEPS),
            "gradient_checkpointing_kwargs": checkpointing_options(job),
            "save_strategy": "no",
            "report_to": [],
            "disable_tqdm": True,
        }
        | (varied.trainer_options(job) if "varied" in job else {})
    )


class Progress(transformers.TrainerCallback):
    """The steps that the Trainer has left behind, with their evaluation. A job has a process."""

    steps = 0

    def on_step_begin(self, _args, state, _control, **_):
        Progress.steps = state.global_step

    on_train_end = on_step_begin


def argmax(logits, _labels):
    return (logits[0] if isinstance(logits, tuple) else logits).argmax(-1)


def run_trainer(model, job, arguments, sample):
    if "use_cache" in job:
        model.config.use_cache = job["use_cache"]
    alike = {
        "train_dataset": [sample] * samples.training_size(job),
        "eval_dataset": [sample] * samples.evaluation_size(job) or None,
        "data_collator": samples.collator(job),
    }
    transformers.Trainer(
        model=model,
        args=arguments,
        **(varied.trainer_data(job, model.config) if "varied" in job else alike),
        callbacks=[Progress()],
        optimizers=(muon.MuonWithAdamW(model) if job.get("optim") == "muon" else None, None),
        compute_metrics=(lambda _: {}) if "eval_samples" in job else None,
        preprocess_logits_for_metrics=argmax if job.get("preprocess_logits_for_metrics") else None,
    ).train()


def plain_optimizer(name, parameters):
    if "8bit" in name:
        import bitsandbytes

        return bitsandbytes.optim.AdamW8bit(parameters, is_paged="paged" in name)
    if name == "sgd":
        return torch.optim.SGD(parameters)
    return torch.optim.AdamW(parameters, fused=name == "adamw_torch_fused" or None)


def step_in_backward(name, parameters):
    optimizers = {parameter: plain_optimizer(name, [parameter]) for parameter in parameters}

    def step(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in parameters:
        parameter.register_post_accumulate_grad_hook(step)


def run_plain_loop(model, job, data):
    model.cuda().train()
    if job.get("gradient_checkpointing"):
        model.gradient_checkpointing_enable(checkpointing_options(job))
    if "use_cache" in job:
        model.config.use_cache = job["use_cache"]
    trainable = [p for p in model.parameters() if p.requires_grad]
    optimizer = plain_optimizer(job["optim"], trainable)
    if job.get("optimizer_in_bwd"):
        step_in_backward(job["optim"], trainable)
    half = torch.bfloat16 if job.get("bf16") else torch.float16 if job.get("fp16") else None
    scaler = torch.amp.GradScaler(enabled=half == torch.float16)
    rows = samples.collator(job)(data[: job["per_device_train_batch_size"]])
    keep = job.get("keep_outputs", "no")
    for _ in range(samples.STEPS):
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
        return (
            math.prod(state.shape) if state else getattr(parameter, "ds_numel", parameter.numel())
        )

    return {
        "total": sum(elements(p) for p in model.parameters()) + loading.packed_elements(model),
        "trainable": sum(elements(p) for p in model.parameters() if p.requires_grad),
    }


def with_its_tower(folder, job):
    """A model that also reads images or sound is loaded whole, as its config's class."""
    config = json.loads((folder / "config.json").read_text())
    classes = {
        "causal-lm": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        "image-to-text": auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
        "seq2seq": auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    }
    named = config.get("architectures")
    tasks = [task for task, names in classes.items() if [names.get(config["model_type"])] == named]
    is_causal = job.get("task", "causal-lm") == "causal-lm"
    return job | {"task": tasks[0]} if is_causal and tasks else job


def reveal_torchao():
    del sys.modules["torchao"]
    transformers.utils.is_torchao_available.cache_clear()


def train(folder, job):
    """Runs the job on the model in `folder`, and returns its parameter counts."""
    ranks.become_rank_0(job)
    if job.get("optim") in ("adamw_torch_8bit", "adamw_torch_4bit"):
        reveal_torchao()
    framework = "plain" if job.get("keep_outputs", "no") != "no" else job.get("framework")
    options = trainer_options(folder, job)
    if "method" in job:
        return methods.run(folder, job, options, count_parameters)
    if framework == "trl":
        return count_parameters(frameworks.run_trl(folder, job, options))
    if job.get("task") == "embedding":
        return count_parameters(frameworks.run_sentence_transformers(folder, job, options))

    # ZeRO-3 shards a model as it loads, if the arguments exist by then.
    loaded = loading.loading_options(folder, with_its_tower(folder, job))
    arguments = transformers.TrainingArguments(**options) if framework is None else None
    model = loading.load_model(folder, with_its_tower(folder, job), loaded)
    images.freeze(model, job)
    counts = count_parameters(model)
    sample = samples.sample(job, model.config)
    backend = job.get("sdpa_backend")
    with sdpa_kernel(BACKENDS[backend]) if backend else contextlib.nullcontext():
        if framework == "plain":
            run_plain_loop(model, job, [sample] * samples.training_size(job))
        elif framework == "lightning":
            frameworks.run_lightning(model, job, [sample] * samples.training_size(job))
        else:
            run_trainer(model, job, arguments, sample)
    return counts
