"""Runs the cases on standard input through PyTorch, and prints their outcomes.

A process has one virtual GPU, so each card gets a fork.
"""

import gc
import json
import os
import sys
import warnings

import torch
import torch.utils.checkpoint

from dryfit import values
from operators import packages
from operators.cases import CARDS, DTYPES, MODES, Case
from operators.outcome import RAISES, Outcome, describe

NAMES = {getattr(torch, theirs): ours for ours, theirs in DTYPES.items()}


def described(value):
    if isinstance(value, tuple | list):
        return f"({';'.join(map(described, value))})"
    if not isinstance(value, torch.Tensor):
        return str(value)
    return describe(NAMES[value.dtype], value.shape, value.stride(), value.requires_grad)


class Source(torch.autograd.Function):
    """Makes an input that is no leaf, and reports its gradient."""

    @staticmethod
    def forward(context, _anchor, make, report):
        context.report = report
        context.set_materialize_grads(False)
        return make()

    @staticmethod
    def backward(context, grad):
        if grad is not None:
            context.report(grad)
        return None, None, None


class Sink(torch.autograd.Function):
    """Adds a result to the loss, and gives it a contiguous gradient that nothing else holds."""

    @staticmethod
    def forward(context, result, loss):
        context.like = result.shape, result.dtype
        return loss.clone()

    @staticmethod
    def backward(context, grad):
        shape, dtype = context.like
        return torch.empty(shape, dtype=dtype, device="cuda"), grad


def loss_of(value, loss):
    for item in value if isinstance(value, tuple | list) else ():
        loss = loss_of(item, loss)
    return Sink.apply(value, loss) if getattr(value, "requires_grad", False) else loss


def take_events():
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(context=None, stacks="python", clear_history=True)
    kept = [entry for entry in trace if entry["action"] in ("alloc", "free_requested")]
    return [(entry["action"] == "alloc", entry["addr"], entry["size"], "") for entry in kept]


def checkpoint(function, *tensors):
    return torch.utils.checkpoint.checkpoint(function, *tensors, use_reentrant=False)


def run(case, mode):
    outcome, inputs = Outcome(), []
    anchor = torch.zeros((), device="cuda", requires_grad=True)

    def make_input(dtype, shape, strides, kind):
        def make():
            return torch.empty_strided(shape, strides, dtype=getattr(torch, DTYPES[dtype]))

        def report(grad):
            outcome.add_events(take_events())
            outcome.add_gradient(place, described(grad))

        place = len(inputs)
        inputs.append(make().requires_grad_() if kind == "leaf" else None)
        if kind == "grad":
            return Source.apply(anchor, make, report)
        return inputs[-1] if kind == "leaf" else make()

    modules = {"torch": torch, "F": torch.nn.functional, "kernels": packages}
    function = case.function(make_input, checkpoint=checkpoint, **modules)
    gc.collect()  # or what an earlier case left would be freed in this one
    gc.freeze()
    take_events()
    half = getattr(torch, DTYPES[case.half])
    with torch.autocast("cuda", half, enabled=mode == "autocast"):
        result = function()
    outcome.add_events(take_events())
    outcome.words.append(f"result:{described(result)}")
    loss = loss_of(result, anchor.detach())
    del result
    if loss.requires_grad:
        outcome.words.append("backward")
        loss.backward()
        outcome.add_events(take_events())
        for place, leaf in enumerate(inputs):
            if leaf is not None and leaf.grad is not None:
                outcome.add_gradient(place, described(leaf.grad))
    inputs.clear()
    return str(outcome)


def outcome_of(case, mode):
    try:
        return run(case, mode)
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        return f"{RAISES} {str(error).splitlines()[0][:100]}"


def main():
    warnings.simplefilter("ignore")
    cases = [Case(text) for text in json.load(sys.stdin)]
    print(json.dumps(torch.__version__), flush=True)
    for card in sorted({case.card for case in cases}):
        if os.fork() == 0:
            os.environ.update(CARDS[card].variables())
            values.install()
            torch.set_default_device("cuda")
            torch.cuda.memory._record_memory_history(context=None, stacks="python")
            for case in (case for case in cases if case.card == card):
                print(json.dumps([case.text, *(outcome_of(case, m) for m in MODES)]), flush=True)
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main()
