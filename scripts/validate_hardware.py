"""Runs the same jobs on this machine's GPU and on the virtual one, and compares their memory.

    python scripts/validate_hardware.py results.json

It needs build/dryfit, a CUDA build of PyTorch, a card of 12 GB or more that nothing else uses,
and no network. The paged job needs bitsandbytes, and the compiled one a C compiler. It prints
tables for docs/accuracy.md, and takes at most ten minutes.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

DRYFIT = Path(__file__).parents[1] / "build" / "dryfit"
SECONDS_IN_ALL = 570
STEPS, VARIED_STEPS = 3, 100
VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 32000, 1024, 8, 8, 4, 1024

# Each differs from the first in what its name says.
JOBS: dict[str, dict[str, Any]] = {
    "default": {},
    "compiled": {"compiled": True},
    "paged": {"paged": True},
    "varied": {"varied": True},
    "varied-expandable": {"varied": True, "alloc_conf": "expandable_segments:True"},
    "fp32": {"autocast": False},
    "flash": {"kernel": "FLASH_ATTENTION"},
    "efficient": {"kernel": "EFFICIENT_ATTENTION"},
    "cudnn": {"kernel": "CUDNN_ATTENTION"},
    "math": {"kernel": "MATH"},
    "masked": {"masked": True},
    "checkpointed": {"checkpointed": True},
    "fused-adamw": {"fused": True},
    "expandable": {"alloc_conf": "expandable_segments:True"},
    "convolutions": {"convolutions": True},
    "convolutions-autotuned": {"convolutions": True, "autotuned": True},
    # These two measure single calls into NVIDIA's libraries.
    "workspaces": {"calls": True},
    "workspaces-autotuned": {"calls": True, "autotuned": True},
}
MARK = "measured: "  # opens a job's line of JSON


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None) -> Any:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        return x + self.mlp(attended.transpose(1, 2).flatten(2))


class Decoder(nn.Module):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__()
        self.job = job
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        masked = self.job.get("masked")
        mask = tokens.new_ones(LENGTH, LENGTH, dtype=torch.bool).tril() if masked else None
        x = self.embedding(tokens)
        for block in self.blocks:
            x = (
                checkpoint(block, x, mask, use_reentrant=False)
                if self.job.get("checkpointed")
                else block(x, mask)
            )
        return functional.cross_entropy(self.head(x).flatten(0, 1), tokens.flatten())


def convolutions() -> nn.Module:
    widths = [3, 64, 128, 256, 512]
    stages = [
        nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
        for a, b in zip(widths, widths[1:])
    ]
    return nn.Sequential(*stages)


def batches_for(job: dict[str, Any]) -> Any:
    if job.get("convolutions"):
        return [torch.rand(32, 3, 224, 224)] * STEPS
    lengths = [LENGTH] * STEPS
    if job.get("varied"):
        lengths = random.Random(0).choices(range(LENGTH // 8, LENGTH + 1), k=VARIED_STEPS)
    return [torch.randint(VOCABULARY, (BATCH, length)) for length in lengths]


def optimizer_for(model: nn.Module, job: dict[str, Any]) -> Any:
    if job.get("paged"):
        return importlib.import_module("bitsandbytes.optim").PagedAdamW32bit(model.parameters())
    return torch.optim.AdamW(model.parameters(), fused=job.get("fused"))


def used_on_device() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


def train(job: dict[str, Any]) -> dict[str, Any]:
    context_at_start = used_on_device()
    model = (convolutions() if job.get("convolutions") else Decoder(job)).cuda()
    optimizer = optimizer_for(model, job)
    forward = torch.compile(model) if job.get("compiled") else model
    half = torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16
    kernels = (
        [job["kernel"]]
        if "kernel" in job
        else ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"]
    )
    seconds, process = [], 0
    for batch in DataLoader(batches_for(job), batch_size=None):
        start = time.perf_counter()
        with sdpa_kernel([getattr(SDPBackend, name) for name in kernels]):
            with torch.autocast("cuda", half, enabled=job.get("autocast", True)):
                loss = forward(batch.cuda()).mean()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        process = max(process, used_on_device())
    return {
        "allocated_bytes": torch.cuda.max_memory_allocated(),
        "reserved_bytes": torch.cuda.max_memory_reserved(),
        "process_bytes": process,
        "context_at_start_bytes": context_at_start,
        "context_bytes": used_on_device() - torch.cuda.memory_reserved(),
        "step_seconds": seconds,
    }


def library_calls() -> dict[str, Callable[[], Callable[[], Any]]]:
    """Each makes its operands, and returns the call to measure."""

    def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)

    def both_ways(function: Any, *operands: torch.Tensor, **options: Any) -> Callable[[], Any]:
        def call() -> Any:
            result = function(*operands, **options)
            result = result[0] if isinstance(result, tuple) else result
            return torch.autograd.grad(result, operands, result)

        return call

    def convolution(images: Any, filters: Any, last: bool = False, **options: Any) -> Any:
        dtype = options.pop("dtype", torch.half)
        operands = [normal(*shape, dtype=dtype) for shape in (images, filters)]
        if last:
            operands = [each.to(memory_format=torch.channels_last) for each in operands]
        return both_ways(getattr(functional, f"conv{len(images) - 2}d"), *operands, **options)

    def attention(*operands: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(*operands)  # type: ignore[arg-type]

    def on_matrix(function: Any, *shape: int) -> Callable[[], Any]:
        matrix = normal(*shape).detach()
        return lambda: function(matrix)

    vae = (2, 128, 512, 512), (128, 128, 3, 3)
    return {
        "3x3, fp16": lambda: convolution(*vae),
        "3x3, fp32": lambda: convolution(*vae, dtype=torch.float32),
        "3x3, channels last": lambda: convolution(*vae, last=True),
        "3x3, wide": lambda: convolution((4, 1280, 32, 32), (1280, 1280, 3, 3)),
        "1x1": lambda: convolution((64, 256, 56, 56), (64, 256, 1, 1)),
        "7x7, stride 2": lambda: convolution((64, 3, 224, 224), (64, 3, 7, 7), stride=2),
        "depthwise": lambda: convolution((64, 96, 56, 56), (96, 1, 7, 7), last=True, groups=96),
        "1-d, stride 2": lambda: convolution((8, 512, 32000), (512, 512, 3), stride=2),
        "3-d": lambda: convolution((2, 32, 96, 96, 96), (32, 32, 3, 3, 3)),
        "attention": lambda: both_ways(
            attention, *(normal(4, 16, 2048, 128, dtype=torch.half) for _ in "qkv")
        ),
        "LSTM": lambda: both_ways(nn.LSTM(512, 512, 3).cuda(), normal(500, 32, 512)),
        "GRU, bidirectional": lambda: both_ways(
            nn.GRU(512, 512, 3, bidirectional=True).cuda(), normal(500, 32, 512)
        ),
        "qr": lambda: on_matrix(torch.linalg.qr, 4096, 1024),
        "svd": lambda: on_matrix(torch.linalg.svd, 2048, 2048),
        "eigh": lambda: on_matrix(torch.linalg.eigh, 2048, 2048),
        "fft, 400": lambda: on_matrix(torch.fft.rfft, 48000, 400),
        "fft, 2^20": lambda: on_matrix(torch.fft.rfft, 16, 1 << 20),
        "fft, prime": lambda: on_matrix(torch.fft.rfft, 256, 16001),
    }


def noted_workspaces() -> list[list[str]]:
    """The virtual GPU's estimates so far, each as WHEN LIBRARY LOW TYPICAL HIGH."""
    notes = Path(os.environ.get("DRYFIT_VGPU_NOTES", ""))
    lines = notes.read_text().splitlines() if notes.is_file() else []
    return [line.split()[-5:] for line in lines if line.startswith("workspace ")]


def measure_call(call: Callable[[], Any]) -> dict[str, Any]:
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


def measure_calls() -> dict[str, Any]:
    """What each call allocates at most. On the virtual GPU, that is without its workspace."""
    results: dict[str, Any] = {}
    # Autograd's own thread may still hold one call's gradients when the next is measured.
    torch.autograd.set_multithreading_enabled(False)
    for name, prepare in library_calls().items():
        try:
            results[name] = measure_call(prepare())
        except RuntimeError as error:
            results[name] = {"error": str(error).splitlines()[0]}
    # A dry run that takes no step has no verdict.
    weight = torch.zeros(1, device="cuda", requires_grad=True)
    weight.sum().backward()
    torch.optim.SGD([weight]).step()
    return {"calls": results}


def measure(name: str, prefix: list[str], deadline: float) -> dict[str, Any]:
    """The JSON that a job prints, or why it did not: a T4 has no flash kernel, for one."""
    env = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": JOBS[name].get("alloc_conf", "")}
    command = [*prefix, sys.executable, __file__, "--job", name]
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=deadline - time.monotonic()
        )
        if prefix and not JOBS[name].get("calls"):
            report = json.loads(done.stdout)
            return {**report["peak"], **{key: report[key] for key in ("unsure", "workspaces")}}
        printed = (done.stdout + done.stderr).partition(MARK)[2]
        return dict(json.loads(printed.partition("\n")[0]))
    except subprocess.TimeoutExpired:
        return {"error": "out of time"}
    except json.JSONDecodeError:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        return {"error": next((line for line in lines[::-1] if "Error: " in line), lines[-1])}


def workspace_rows(real: dict[str, Any], virtual: dict[str, Any]) -> list[str]:
    rows = ["| call | workspace | low | typical | high | in range |", "|---|--:|--:|--:|--:|---|"]
    for name, measured in real["calls"].items():
        dry = virtual["calls"][name]
        if error := measured.get("error") or dry.get("error"):
            rows.append(f"| {name} | did not run: {error} |")
            continue
        workspace = measured["peak_bytes"] - dry["peak_bytes"]
        low, typical, high = dry.get("estimate_bytes", [0, 0, 0])
        cells = [f"{size / 2**20:.0f}" for size in (workspace, low, typical, high)]
        verdict = "yes" if low <= workspace <= high else "NO"
        rows.append(f"| {name} | {' | '.join(cells)} | {verdict} |")
    return rows


def row(name: str, real: dict[str, Any], virtual: dict[str, Any]) -> str:
    if error := real.get("error") or virtual.get("error"):
        return f"| {name} | did not run: {error} |"
    if "calls" in real:
        return "\n".join([f"\n{name}, in MiB:\n", *workspace_rows(real, virtual)])
    pairs = [
        (real[f"{a}_bytes"], virtual[f"{b}_bytes"])
        for a, b in (("allocated", "allocated"), ("reserved", "reserved"), ("process", "device"))
    ]
    cells = [f"{truth / 2**20:.0f}, {dry / truth - 1:+.2%}" for truth, dry in pairs]
    cells += [f"{real['context_bytes'] / 2**20:.0f}", f"{1000 * real['step_seconds'][-1]:.0f}"]
    return f"| {name} | {' | '.join(cells)} |"


def validate(path: Path, names: list[str], gpu: str | None) -> None:
    deadline = time.monotonic() + SECONDS_IN_ALL
    card = torch.cuda.get_device_properties(0)  # which makes no context
    results: dict[str, Any] = {
        "card": card.name,
        "capacity_bytes": card.total_memory,
        "multiprocessors": card.multi_processor_count,
        "versions": {
            "torch": torch.__version__,
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
        },
        "jobs": {},
    }
    print(f"{card.name}, {results['versions']}. Measured MiB, and the virtual GPU's error.\n")
    print(
        "| job | allocated | reserved | process | context | step, ms |\n|---|--:|--:|--:|--:|--:|"
    )
    dry_run = [str(DRYFIT), "run", "--json", "--gpu", gpu or card.name, "--"]
    for name in names:
        with ThreadPoolExecutor() as pool:  # the dry run leaves the card alone
            real, virtual = pool.map(measure, [name] * 2, [[], dry_run], [deadline] * 2)
        results["jobs"][name] = {"real": real, "virtual": virtual}
        path.write_text(json.dumps(results, indent=1) + "\n")
        print(row(name, real, virtual), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", nargs="?", type=Path, default=Path("validation.json"))
    parser.add_argument("--gpu", help="the card's name for dryfit, if its own is not known")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        chosen = JOBS[arguments.job]
        torch.backends.cudnn.benchmark = chosen.get("autotuned", False)
        print(MARK + json.dumps(measure_calls() if chosen.get("calls") else train(chosen)))
    elif torch.cuda.is_available():
        validate(arguments.results, arguments.only, arguments.gpu)
    else:
        sys.exit("PyTorch sees no GPU here.")
