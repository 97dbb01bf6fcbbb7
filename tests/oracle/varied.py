"""Data sets whose samples vary in length, padded to the longest of each batch.

A job asks for them with `"varied": {"distribution": NAME, "seed": N, "steps": N}`.
"""

import random

import torch

from oracle import lengths, samples

EVALUATIONS = 4


def rows(job, count, split):
    rng = random.Random(f"{split} {job['varied']['seed']}")
    distribution = job["varied"]["distribution"]
    limits = [name for name in ("max_length", "max_target_length") if name in job]
    return [
        {name: lengths.draw(distribution, rng, job[name]) for name in limits} for _ in range(count)
    ]


def collator(job, config):
    def collate(batch):
        longest = {name: max(row[name] for row in batch) for name in batch[0]}
        sample = samples.sample(job | longest, config)
        tensors = {name: torch.as_tensor(value) for name, value in sample.items()}
        tensors = {name: t.expand(len(batch), *t.shape).contiguous() for name, t in tensors.items()}
        if "attention_mask" in tensors:
            ends = torch.tensor([row["max_length"] for row in batch])
            places = torch.arange(longest["max_length"])
            tensors["attention_mask"] = (places < ends[:, None]).long()
        return tensors

    return collate


def trainer_options(job):
    steps = job["varied"]["steps"]
    return {"max_steps": steps, "eval_steps": steps // EVALUATIONS, "remove_unused_columns": False}


def trainer_data(job, config):
    return {
        "train_dataset": rows(job, samples.step_size(job) * job["varied"]["steps"], "train"),
        "eval_dataset": rows(job, samples.evaluation_size(job), "eval") or None,
        "data_collator": collator(job, config),
    }
