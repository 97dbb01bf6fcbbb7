"""Makes batches of tokens longer, for the worst case."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any

import torch

IDS = "input_ids"


def _matrices(batch: Any) -> dict[str, torch.Tensor]:
    items = batch.items() if isinstance(batch, MutableMapping) else ()
    return {str(key): x for key, x in items if isinstance(x, torch.Tensor) and x.dim() == 2}


def lengths_in(batch: Any) -> list[int]:
    """Of what `lengthen` can lengthen."""
    return [x.size(1) for key, x in _matrices(batch).items() if key.endswith(IDS)]


def lengthen(batch: Any, length: int) -> None:
    """Repeats a column of each `*input_ids`, and of what has its shape and its prefix."""
    tensors = _matrices(batch)
    prefixes = [key[: -len(IDS)] for key in tensors if key.endswith(IDS)]
    for prefix in sorted(prefixes, key=len, reverse=True):
        ids = tensors[prefix + IDS]
        group = [
            key for key, x in tensors.items() if key.startswith(prefix) and x.shape == ids.shape
        ]
        present = ids.size(1)
        # The last of the fullest columns is the likeliest to hold a label in every row.
        filled = tensors.get(prefix + "attention_mask", torch.ones_like(ids)).sum(0).tolist()
        column = present - 1 - filled[::-1].index(max(filled))
        order = [*range(column), *[column] * (length - present), *range(column, present)]
        for key in group:
            old = tensors.pop(key)
            if present >= length:
                continue
            if key.endswith("position_ids"):
                batch[key] = torch.arange(length, device=old.device).repeat(old.size(0), 1)
            else:
                batch[key] = old[:, torch.tensor(order, device=old.device)]
