"""Data sets whose samples are all as large as a job allows."""

import torch
import transformers

from oracle import images

STEPS = 3


def text(job):
    length = job["max_length"]
    padded = job.get("padded", job["per_device_train_batch_size"] > 1 and not job.get("packing"))
    # One pad token a row: the most that a padded batch of this length can hold.
    return {"input_ids": [5] * length, "attention_mask": [1] * (length - 1) + [int(not padded)]}


def sample(job, config):
    task = job.get("task", "causal-lm")
    autocasts = (job.get("bf16") or job.get("fp16")) and "zero_stage" not in job
    halves = {"bf16": torch.bfloat16, "fp16": torch.float16}
    real = torch.float32 if autocasts else halves.get(job.get("dtype"), torch.float32)
    if task.startswith("image"):
        sides = getattr(config, "encoder", config).image_size
        sides = [sides, sides] if isinstance(sides, int) else sides
        inputs = {"pixel_values": torch.zeros(3, *sides, dtype=real)}
    elif task == "speech-to-text":
        inputs = {"input_features": torch.zeros(config.num_mel_bins, 3000, dtype=real)}
    else:
        inputs = text(job)
    if task == "qa":
        return inputs | {"start_positions": 1, "end_positions": 2}
    if task.endswith("cls"):
        return inputs | {"labels": 1}
    inputs["labels"] = [5] * job.get("max_target_length", job.get("max_length"))
    return images.add_to(inputs, job, config) if job.get("images") else inputs


def collator(job):
    return images.collate if job.get("images") else transformers.default_data_collator


def step_size(job):
    each = job["per_device_train_batch_size"] * job.get("gradient_accumulation_steps", 1)
    return each * job.get("num_processes", 1)


def training_size(job):
    return step_size(job) * (STEPS + 1)


def evaluation_size(job):
    usual = 2 * job.get("per_device_eval_batch_size", 0) * job.get("num_processes", 1)
    return job.get("eval_samples", usual)
