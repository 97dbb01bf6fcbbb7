"""Single calls into NVIDIA's libraries, and the most that each allocates.

scripts/validate_hardware.py runs this on a card and on the virtual GPU. The difference is the
call's workspace. Each direction is a call of its own, so that its workspace lies at the peak.
"""

import argparse
import functools
import json
import math
import os
import random
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

DTYPES = {"fp32": torch.float32, "fp16": torch.half, "bf16": torch.bfloat16}
CONVOLUTIONS, ATTENTIONS, NORMS = 100, 24, 8
MOST_ELEMENTS = 1 << 27


def normal(*shape, dtype="fp32", last=False):
    tensor = torch.randn(shape, dtype=DTYPES[dtype], device="cuda")
    if last:
        tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return tensor.requires_grad_()


def first(result):
    return result[0] if isinstance(result, tuple) else result


def directions(function, operands, **gradients):
    """The forward pass, and a backward pass for each named group of operands."""

    def backward(wanted):
        result = first(function(*operands))
        gradient = torch.ones_like(result)
        return lambda: torch.autograd.grad(result, wanted, gradient, retain_graph=True)

    yield "forward", lambda: function(*operands)
    for name, wanted in (gradients or {"backward": operands}).items():
        yield name, backward(wanted)


def convolution(images, filters, dtype, last, stride, groups):
    x, w = normal(*images, dtype=dtype, last=last), normal(*filters, dtype=dtype, last=last)
    padding = 0 if stride == filters[-1] else filters[-1] // 2
    function = getattr(functional, f"conv{len(images) - 2}d")
    options = {"stride": stride, "padding": padding, "groups": groups}
    return directions(functools.partial(function, **options), [x, w], data=[x], filter=[w])


def draw_convolution(rng):
    sides = rng.choice([1, 2, 2, 2, 2, 3])
    widths = [32, 64, 96, 128, 256, 320, 512, 1280]
    inputs, outputs, groups = rng.choice(widths), rng.choice(widths), 1
    size, stride = rng.choice([(3, 1), (3, 1), (3, 1), (3, 2), (1, 1), (5, 1)])
    side = rng.choice([[1500, 3000, 16000], [14, 32, 56, 128, 224], [8, 16, 48]][sides - 1])
    kind = rng.choice(["dense"] * 5 + ["stem", "patches", "depthwise", "grouped"])
    if kind == "stem":
        inputs, size, stride = rng.choice([1, 3, 4]), rng.choice([3, 7]), rng.choice([1, 2])
    elif kind == "patches":
        inputs, size = 3, rng.choice([4, 14, 16])
        stride, side = size, size * rng.choice([[400], [14, 32, 64], [2, 4]][sides - 1])
    elif kind == "depthwise":
        outputs = groups = inputs
        size = rng.choice([3, 4, 7])
    elif kind == "grouped":
        groups = rng.choice([2, 8, 32])
    images = [rng.choice([1, 2, 8, 32, 64]), inputs, *[side] * sides]
    if (
        max(math.prod(images), math.prod(images) // inputs * outputs // stride**sides)
        > MOST_ELEMENTS
    ):
        return draw_convolution(rng)
    return {
        "images": images,
        "filters": [outputs, inputs // groups, *[size] * sides],
        "dtype": rng.choice(list(DTYPES)),
        "last": sides > 1 and rng.random() < 0.3,
        "stride": stride,
        "groups": groups,
    }


def attention(batch, heads, shared, length, keys, width, mask, dropout):
    def heads_first(count, tokens):
        return normal(batch, tokens, count, width, dtype="bf16").transpose(1, 2)

    operands = [heads_first(heads, length), *(heads_first(heads // shared, keys) for _ in "kv")]
    options = {"is_causal": mask == "causal", "enable_gqa": shared > 1, "dropout_p": dropout}
    if mask == "given":
        options["attn_mask"] = normal(batch, 1, length, keys, dtype="bf16").detach()

    def attend(*operands):
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(*operands, **options)

    return directions(attend, operands)


def draw_attention(rng):
    length, mask = rng.choice([197, 512, 1001, 2048, 4096]), rng.choice(["none", "causal", "given"])
    return {
        "batch": rng.choice([1, 2, 4]),
        "heads": rng.choice([8, 16, 32]),
        "shared": rng.choice([1, 1, 2, 4, 8]),
        "length": length,
        "keys": rng.choice([length, 77, 1500]) if mask == "none" else length,
        "width": rng.choice([64, 64, 80, 96, 128, 128, 256]),
        "mask": mask,
        "dropout": rng.choice([0, 0, 0, 0.1]),
    }


def batch_norm(images, dtype, last):
    return directions(nn.BatchNorm2d(images[1]).cuda(), [normal(*images, dtype=dtype, last=last)])


def draw_batch_norm(rng):
    return {
        "images": [rng.choice([8, 64]), rng.choice([64, 256]), *[rng.choice([14, 56])] * 2],
        "dtype": rng.choice(["fp32", "fp16"]),
        "last": rng.random() < 0.6,
    }


def recurrent(cell, length, batch, width, layers, both_ways):
    network = getattr(nn, cell)(width, width, layers, bidirectional=both_ways).cuda()
    return directions(network, [normal(length, batch, width)])


def ctc(frames, batch, classes, labels):
    targets = torch.ones(batch * labels, dtype=torch.int32)
    lengths = [torch.full([batch], size, dtype=torch.int32) for size in (frames, labels)]
    scores = normal(frames, batch, classes).log_softmax(-1)
    yield "forward", lambda: functional.ctc_loss(scores, targets, *lengths, reduction="sum")


def on_matrix(function, shape):
    matrix = normal(*shape).detach()
    if function == "cholesky_ex":
        matrix = torch.eye(shape[-1], device="cuda")
    library = torch.fft if "fft" in function else torch.linalg
    yield "forward", lambda: getattr(library, function)(matrix)


def sparse_product(side, each, width):
    rows, columns = torch.arange(side + 1) * each, torch.arange(each).repeat(side)
    matrix = torch.sparse_csr_tensor(rows, columns, torch.ones(side * each), (side, side)).cuda()
    dense = normal(side, width).detach()
    yield "forward", lambda: matrix @ dense


def cases(seed):
    """(function, arguments) for each."""
    for function, draw, count in [
        (convolution, draw_convolution, CONVOLUTIONS),
        (attention, draw_attention, ATTENTIONS),
        (batch_norm, draw_batch_norm, NORMS),
    ]:
        rng = random.Random(f"{function.__name__} {seed}")
        yield from ((function, draw(rng)) for _ in range(count))
    rng = random.Random(seed)
    for cell in ("LSTM", "GRU", "RNN"):
        for both_ways in (False, True):
            sizes = {"length": rng.choice([100, 500]), "batch": rng.choice([8, 32, 128])}
            sizes |= {"width": rng.choice([256, 512]), "layers": rng.choice([1, 3])}
            yield recurrent, {"cell": cell, **sizes, "both_ways": both_ways}
    yield ctc, {"frames": rng.choice([400, 800]), "batch": 16, "classes": 1000, "labels": 100}
    yield sparse_product, {"side": 100_000, "each": rng.choice([8, 32]), "width": 64}
    side = rng.choice([1024, 1536, 2048])
    for function, *shapes in [
        ("qr", [4 * side, side], [side, side]),
        ("svd", [side, side], [4 * side, side // 2]),
        ("eigh", [side, side], [64, 256, 256]),
        ("cholesky_ex", [2 * side] * 2),
        ("lu_factor_ex", [2 * side] * 2),
        ("rfft", [48000, 400], [16, side << 10], [256, 16001]),
        ("fft2", [16, side, side]),
    ]:
        yield from ((on_matrix, {"function": function, "shape": shape}) for shape in shapes)


def noted_workspaces():
    """The virtual GPU's estimates so far, each as WHEN LIBRARY LOW TYPICAL HIGH."""
    notes = Path(os.environ.get("DRYFIT_VGPU_NOTES", ""))
    lines = notes.read_text().splitlines() if notes.is_file() else []
    return [line.split()[-5:] for line in lines if line.startswith("workspace ")]


def measure_call(call):
    """On the virtual GPU the peak is without the workspace, whose estimate comes beside it."""
    call()  # which chooses the algorithm
    noted = len(noted_workspaces())
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    call()
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    if not (rows := noted_workspaces()[noted:]):
        return {"peak_bytes": peak}
    when, _, *sizes = max(rows, key=lambda row: int(row[-1]))
    estimate = [int(size) for size in sizes]
    return {"peak_bytes": peak - (0 if when == "now" else estimate[1]), "estimate_bytes": estimate}


def measure(function, arguments):
    # Autograd's own thread may still hold one call's gradients when the next is measured.
    with torch.autograd.set_multithreading_enabled(False):
        try:
            return {name: measure_call(call) for name, call in function(**arguments)}
        except RuntimeError as error:
            return {"error": str(error)}


def outside_pytorch():
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--autotuned", action="store_true", help="only some convolutions")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = options.autotuned
    chosen = list(cases(options.seed))[: CONVOLUTIONS // 5 if options.autotuned else None]
    sys.stdin.read()  # until the card is free
    rows = [
        {
            "call": function.__name__,
            "arguments": arguments,
            "directions": measure(function, arguments),
            "outside_bytes": outside_pytorch(),
        }
        for function, arguments in chosen
    ]
    print("measured:", json.dumps({"calls": rows}))

    # A dry run that takes no step has no verdict.
    weight = torch.zeros(1, device="cuda", requires_grad=True)
    weight.sum().backward()
    torch.optim.SGD([weight]).step()
