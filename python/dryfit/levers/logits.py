"""Stands in for a model's logits, and computes them a few hundred tokens at a time.

The model's own code gets the stand-in, so the loss is whatever that code makes it. What it does to
each logit is noted, and done later to each chunk. What picks or rearranges tokens is done to the
head's input. What reduces a token's logits to a number runs the chunks. All else is refused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Callable, NoReturn

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Function = Callable[..., Any]

AUGMENTED = {"__iadd__", "__isub__", "__imul__", "__iand__", "__ior__", "__setitem__"}

TOKENS = 512  # as in src/training/losses.cpp

ELEMENTWISE = {
    *("add", "sub", "mul", "div", "__radd__", "__rsub__", "__rmul__", "tanh", "sigmoid", "clamp"),
    *("to", "float", "double", "half", "bfloat16", "contiguous", "clone", "detach"),
}
RESHAPES = {"view", "reshape", "flatten", "squeeze", "unsqueeze"}
REDUCTIONS = {"logsumexp", "argmax"}


def refuse(reason: str) -> NoReturn:
    raise ValueError(f"chunked_loss cannot train this model alike: {reason}. Leave it out.")


def as_now(function: Function, device: torch.device) -> Function:
    """`function`, in the modes of autograd and autocast that hold now."""
    grad, casting = torch.is_grad_enabled(), torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type)

    def later(rows: torch.Tensor) -> Any:
        same = torch.is_autocast_enabled(device.type) == casting
        same = same and torch.get_autocast_dtype(device.type) == dtype
        autocast = contextlib.nullcontext() if same else torch.autocast(device.type, dtype, casting)
        with torch.set_grad_enabled(grad), autocast:
            return function(rows)

    return later


class Logits(torch.Tensor):
    """Has the shape of the logits, and no memory."""

    hidden: torch.Tensor  # the head's input
    steps: tuple[Function, ...]  # from its rows to the logits'
    no_rows: torch.Tensor  # the logits of no token, which show their width, dtype and device

    @staticmethod
    def of(hidden: torch.Tensor, steps: tuple[Function, ...], no_rows: torch.Tensor) -> Logits:
        logits: Logits = torch.Tensor._make_wrapper_subclass(
            Logits,
            (*hidden.shape[:-1], no_rows.size(-1)),
            dtype=no_rows.dtype,
            device=no_rows.device,
            requires_grad=no_rows.requires_grad,
        )
        logits.hidden, logits.steps, logits.no_rows = hidden, steps, no_rows
        if logits.requires_grad:
            # torch.autograd.Function gets its arguments unseen. Their gradient would end here.
            logits.register_hook(  # type: ignore[no-untyped-call]
                lambda _: refuse("an autograd function of its own takes the logits")
            )
        return logits

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("data_ptr", "untyped_storage"):
            refuse("a kernel of its own takes the logits")
        in_place = name in AUGMENTED or (name.endswith("_") and not name.endswith("__"))
        if in_place and isinstance(args[0], Logits):
            refuse(f"its use of {name} changes the logits in place")
        result = _defer(name, func, args, kwargs)
        if result is not None:
            return result
        # Questions about the shape are answered, and every operator arrives below.
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> NoReturn:  # type: ignore[override]
        refuse(f"its use of {func.overloadpacket.__name__} needs the whole logits")

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Logits(shape={tuple(self.shape)}, not computed)"

    def then(self, step: Function) -> Logits:
        steps = (*self.steps, as_now(step, self.device))
        return Logits.of(self.hidden, steps, step(self.no_rows))

    def of_tokens(self, hidden: torch.Tensor) -> Logits:
        return Logits.of(hidden, self.steps, self.no_rows)

    def in_chunks(self, reduce: Callable[[torch.Tensor, slice], Any]) -> Iterator[torch.Tensor]:
        """What `reduce` makes of each chunk's logits, given which tokens they are."""
        steps, rows = self.steps, self.hidden.reshape(-1, self.hidden.size(-1))

        def run(chunk: torch.Tensor, tokens: slice) -> Any:
            for step in steps:
                chunk = step(chunk)
            return reduce(chunk, tokens)

        for start in range(0, max(len(rows), 1), TOKENS):
            tokens = slice(start, start + TOKENS)
            yield checkpoint(run, rows[tokens], tokens, use_reentrant=False)


def _defer(name: str, func: Function, args: Any, kwargs: dict[str, Any]) -> torch.Tensor | None:
    """None where the call is not one that can be taken in chunks."""
    operands = [*args, *kwargs.values()]
    if sum(isinstance(operand, Logits) for operand in operands) != 1 or "out" in kwargs:
        return None
    if name in ELEMENTWISE:
        return _elementwise(func, args, kwargs)
    if not args or not isinstance(args[0], Logits):
        return None
    if name in RESHAPES:
        return _reshape(func, *args, **kwargs)
    if name in REDUCTIONS:
        return _reduce(func, *args, **kwargs)
    if name == "__getitem__":
        return _index(*args)
    return _cross_entropy(*args, **kwargs) if func is functional.cross_entropy else None


def _elementwise(func: Function, args: Any, kwargs: dict[str, Any]) -> Logits | None:
    """The other operands must be the same for every token."""
    operands = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
    place = next((i for i, argument in enumerate(args) if isinstance(argument, Logits)), None)
    if place is None or any(x.dim() > 1 and not isinstance(x, Logits) for x in operands):
        return None
    logits: Logits = args[place]
    before, after = args[:place], args[place + 1 :]
    return logits.then(lambda rows: func(*before, rows, *after, **kwargs))


def _reshape(func: Function, logits: Logits, *args: Any, **kwargs: Any) -> Logits | None:
    shaped = func(torch.empty(logits.shape, dtype=logits.dtype, device="meta"), *args, **kwargs)
    if shaped.shape[-1:] != logits.shape[-1:] or shaped.dtype != logits.dtype:
        return None
    return logits.of_tokens(logits.hidden.reshape(*shaped.shape[:-1], logits.hidden.size(-1)))


def _index(logits: Logits, index: Any) -> Logits | None:
    parts = index if isinstance(index, tuple) else (index,)
    used = 0
    for part in parts:
        if isinstance(part, torch.Tensor):
            used += part.dim() if part.dtype in (torch.bool, torch.uint8) else 1
        elif type(part) in (int, slice):
            used += 1
        elif part is not None and part is not ...:
            return None
    if used < logits.dim() and not any(part is ... for part in parts[:-1]):
        return logits.of_tokens(logits.hidden[parts])
    *tokens, words = parts
    if not isinstance(words, slice):
        return None
    picked = logits.of_tokens(logits.hidden[(*tokens, slice(None))])
    return picked.then(lambda rows: rows[:, words])


def _reduce(
    func: Function, logits: Logits, dim: Any = None, keepdim: bool = False
) -> torch.Tensor | None:
    if dim not in (-1, logits.dim() - 1):
        return None
    values = torch.cat(list(logits.in_chunks(lambda chunk, _: func(chunk, -1))))
    return values.view((*logits.shape[:-1], *[1] * keepdim))


def _cross_entropy(
    logits: Logits,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor | None:
    one_label_a_row = logits.dim() == 2 and target.shape == logits.shape[:1]
    if not one_label_a_row or size_average is not None or reduce is not None:
        return None
    dtype = functional.cross_entropy(logits.no_rows, target[:0], weight, reduction=reduction).dtype
    # The sum of many losses would overflow 16 bits.
    wide = torch.promote_types(dtype, torch.float32)
    weights = None if weight is None else weight.to(wide)

    def loss_of(chunk: torch.Tensor, tokens: slice) -> torch.Tensor:
        return functional.cross_entropy(
            chunk,
            target[tokens],
            weights,
            ignore_index=ignore_index,
            reduction="none" if reduction == "none" else "sum",
            label_smoothing=label_smoothing,
        )

    losses = logits.to(wide).in_chunks(loss_of)  # type: ignore[attr-defined]
    loss: Any = torch.cat(list(losses)) if reduction == "none" else sum(losses)
    if reduction == "mean":
        counted = target != ignore_index
        loss = loss / (counted if weights is None else weights[target * counted] * counted).sum()
    return loss.to(dtype)  # type: ignore[no-any-return]
