"""TRL's trainers other than SFT's, on texts that are all as large as a job allows."""

import dataclasses
import importlib.util
import inspect
import json

import torch
import transformers

import hollow
from oracle import loading, samples

# The module that has each method's trainer, and how its classes' names begin.
TRAINERS = {
    "dpo": ("trl", "DPO"),
    "kto": ("trl", "KTO"),
    "orpo": ("trl.experimental.orpo", "ORPO"),
    "cpo": ("trl.experimental.cpo", "CPO"),
    "simpo": ("trl.experimental.cpo", "CPO"),
    "reward": ("trl", "Reward"),
    "grpo": ("trl", "GRPO"),
    "rloo": ("trl", "RLOO"),
    "gkd": ("trl.experimental.gkd", "GKD"),
    "distillation": ("trl", "Distillation"),
}
PASSED_ON = """max_length beta cpo_alpha disable_dropout precompute_ref_log_probs top_p
num_iterations lmbda
precompute_ref_batch_size max_completion_length num_generations generation_batch_size use_vllm
steps_per_generation ds3_gather_for_generation vllm_mode vllm_gpu_memory_utilization
vllm_enable_sleep_mode vllm_max_model_length activation_offloading"""
ROWS = 12  # steps' worth, which leaves room for generations of several steps


def trainer_classes(job):
    module, name = TRAINERS[job["method"]]
    is_in_package = importlib.util.find_spec(module) is not None
    library = importlib.import_module(module if is_in_package else "trl")  # as before 0.26
    return getattr(library, f"{name}Trainer"), getattr(library, f"{name}Config")


def words(count):
    return " word" * count


def rows_of(job):
    """A completion is all of a text but its first token, and every other text is one shorter."""
    if "max_prompt_length" in job:
        return [{"prompt": words(job["max_prompt_length"])}] * 2
    length = job["max_length"]
    if job["method"] == "gkd":  # its collator takes ids as they are
        return [{"input_ids": [10] * (length - row), "prompt": words(1)} for row in (0, 1)]
    if job["method"] == "reward":
        return [{"chosen": words(length - 1), "rejected": words(length - 2)}] * 2
    if job["method"] == "kto":
        texts = [words(length - 2), words(length - 3)]
        return [{"prompt": words(1), "completion": text, "label": True} for text in texts]
    return [{"prompt": words(1), "chosen": words(length - 2), "rejected": words(length - 3)}] * 2


def write_companion(folder, job, name):
    """Its setting is the text of its config."""
    place = folder / name
    hollow.write_model(place, json.loads(job[name]))
    loading.loading_options(place, job | ({"task": "seq-cls"} if name == "reward_model" else {}))
    return str(place)


def sample_one_word():
    """Scores are not computed here, and a completion must not end before its limit."""
    multinomial = torch.multinomial
    torch.multinomial = lambda *args, **kwargs: multinomial(*args, **kwargs).fill_(10)


def pad_prompts(trainer):
    """Real ones differ in length, and attention needs more memory with a mask than without."""
    apply = trainer.processing_class.__class__.__call__

    def tokenize(tokenizer, text=None, **options):
        if isinstance(text, list) and "max_length" not in options:
            text = [one[len(words(row % 2)) :] for row, one in enumerate(text)]
        return apply(tokenizer, text, **options)

    trainer.processing_class.__class__.__call__ = tokenize


def run(folder, job, options, count_parameters):
    import datasets

    method = job["method"]
    trainer_class, config_class = trainer_classes(job)
    hollow.write_model(folder, json.loads((folder / "config.json").read_text()))
    head = job | ({"task": "seq-cls"} if method == "reward" else {})
    loaded = loading.loading_options(folder, head)
    options |= {name: job[name] for name in PASSED_ON.split() if name in job}
    if "max_prompt_length" in {field.name for field in dataclasses.fields(config_class)}:
        options["max_prompt_length"] = job.get("max_prompt_length", 1)
    if "loss_type" in job:
        names = job["loss_type"].split(",")
        options["loss_type"] = names if len(names) > 1 else names[0]
    if method == "simpo":
        options |= {"loss_type": "simpo", "cpo_alpha": 0}
    others = {"peft_config": loading.lora_config(head)} if "lora_r" in job else {}
    # As TRL's scripts pass it, so that a reward model is not quantised too.
    if "quantization_config" in loaded.keys() & inspect.signature(trainer_class).parameters:
        others["quantization_config"] = loaded.pop("quantization_config")
    if "teacher_model" in job:
        others["teacher_model"] = write_companion(folder, job, "teacher_model")
        options["teacher_model_init_kwargs"] = {"dtype": str(loaded["dtype"]).split(".")[1]}
    elif "reward_model" in job:
        others["reward_funcs"] = write_companion(folder, job, "reward_model")
    elif method in ("grpo", "rloo"):
        others["reward_funcs"] = lambda completions, **_: [
            float(i) for i in range(len(completions))
        ]

    generates = "max_prompt_length" in job
    if "steps_per_generation" in job or "num_iterations" in job:  # until the third generation
        each_step = job.get("gradient_accumulation_steps", 1)
        lasts = job.get("steps_per_generation", each_step) * job.get("num_iterations", 1)
        options["max_steps"] = max(samples.STEPS, 2 * lasts // each_step + 1)
    count = (ROWS if generates else samples.STEPS + 1) * samples.step_size(job)
    count = max(count, job.get("generation_batch_size", 0), samples.evaluation_size(job))
    data = datasets.Dataset.from_list(rows_of(job) * count).select(range(count))
    trainer = trainer_class(
        str(folder),
        args=config_class(**options, model_init_kwargs=loaded),
        train_dataset=data,
        eval_dataset=data.select(range(samples.evaluation_size(job))) or None,
        processing_class=transformers.PreTrainedTokenizerFast.from_pretrained(
            folder, model_input_names=["input_ids", "attention_mask"]
        ),
        **others,
    )
    sample_one_word()
    if generates:
        pad_prompts(trainer)
    loading.with_levers(trainer.model, job)
    counts = count_parameters(trainer.model)  # before FSDP shards them
    trainer.train()
    return counts
