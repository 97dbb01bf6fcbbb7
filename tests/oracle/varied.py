"""Data sets whose samples vary in length, padded to the longest of each batch.

A job asks for them with `"varied": {"distribution": NAME, "seed": N, "steps": N}`.
"""

import random

import torch

from dryfit import values
from oracle import lengths, samples

EVALUATIONS = 4
LARGE = 1 << 14  # elements
# Of a large tensor of floats, these make another or tell a fact. No value can come of them.
NAMES = """linear matmul dropout silu gelu layer_norm softmax scaled_dot_product_attention mul add
neg pow __mul__ __rmul__ __add__ __neg__ to float contiguous view reshape transpose t expand
unsqueeze detach size dim numel stride data_ptr is_contiguous"""
WITHOUT_VALUES = frozenset(NAMES.split())


class BriskValues(values.TruthfulValues):
    """Halves the time of a step, by not looking for small integers where there can be none."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in WITHOUT_VALUES and args:
            first = args[0]
            is_plain = type(first) in (torch.Tensor, torch.nn.Parameter)
            if is_plain and first.is_floating_point() and first.numel() > LARGE:
                return func(*args, **(kwargs or {}))
        return super().__torch_function__(func, types, args, kwargs)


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
