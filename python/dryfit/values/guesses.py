"""Choices that depend on weights. Zeros would be invalid, or would need too little memory."""

from __future__ import annotations

import torch

from dryfit.values.dispatch import Arguments, Options

# Each ranking's place for `dim` among its arguments, and the default.
RANKINGS: dict[str, tuple[int | None, int | None]] = {
    "topk": (2, -1),
    "sort": (1, -1),
    "argsort": (None, -1),
    "multinomial": (None, -1),
    "argmax": (1, None),
    "max": (1, None),
}
# Checks pass: torch.distributions makes these of its arguments.
CHECKS = {"_is_all_true": True, "_is_any_true": False}
MOST_EXPERTS = 1024

token = 0  # what is chosen from a vocabulary, every time, so that generation runs to its limit
vocabulary = 0  # its size, if it is known


def _dimension(name: str, args: Arguments, kwargs: Options) -> int | None:
    place, default = RANKINGS[name]
    dim = kwargs.get("dim", args[place] if place is not None and place < len(args) else default)
    return dim if isinstance(dim, int) and args[0].dim() > 0 else None


def is_routing(name: str, args: Arguments, kwargs: Options) -> bool:
    dim = _dimension(name, args, kwargs)
    return name == "topk" and dim is not None and args[0].size(dim) <= MOST_EXPERTS


def rank(name: str, args: Arguments, kwargs: Options, indices: torch.Tensor) -> None:
    """Takes the candidates in turn, which is a permutation and loads experts evenly."""
    scores, dim = args[0], _dimension(name, args, kwargs)
    candidates = scores.numel() if dim is None else scores.size(dim)
    has_dim = dim is not None and indices.dim() == scores.dim()
    ranks = indices.movedim(dim, -1) if dim is not None and has_dim else indices
    is_vocabulary = candidates > MOST_EXPERTS or (candidates == vocabulary and name != "topk")
    if is_vocabulary and (not has_dim or ranks.size(-1) == 1):
        ranks.fill_(token if token < candidates else 0)
    else:
        turns = torch.arange(ranks.numel(), device="cpu") % max(candidates, 1)
        ranks.copy_(turns.view(ranks.shape))
