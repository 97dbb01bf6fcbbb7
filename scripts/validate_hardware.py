"""Runs the same jobs on this machine's GPU and on the virtual one, and compares their memory.

    python scripts/validate_hardware.py results.json

It needs build/dryfit, a CUDA build of PyTorch, a card of 12 GB or more that nothing else uses,
and no network. It prints a table for docs/accuracy.md, and takes at most ten minutes.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

DRYFIT = Path(__file__).parents[1] / "build" / "dryfit"
SECONDS_IN_ALL = 570
STEPS = 3
VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 32000, 1024, 8, 8, 4, 1024

# Each differs from the first in what its name says.
JOBS: dict[str, dict[str, Any]] = {
    "default": {},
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
}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None) -> Any:
        q, k, v = self.qkv(self.norm(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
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


def used_on_device() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


def train(job: dict[str, Any]) -> dict[str, Any]:
    context_at_start = used_on_device()
    torch.backends.cudnn.benchmark = job.get("autotuned", False)
    if job.get("convolutions"):
        model, batch = convolutions().cuda(), torch.rand(32, 3, 224, 224).cuda()
    else:
        model, batch = Decoder(job).cuda(), torch.randint(VOCABULARY, (BATCH, LENGTH)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=job.get("fused"))
    half = torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16
    kernels = (
        [job["kernel"]]
        if "kernel" in job
        else ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"]
    )
    seconds, process = [], 0
    for _ in range(STEPS):
        start = time.perf_counter()
        with sdpa_kernel([getattr(SDPBackend, name) for name in kernels]):
            with torch.autocast("cuda", half, enabled=job.get("autocast", True)):
                loss = model(batch).mean()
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


def measure(name: str, prefix: list[str], deadline: float) -> dict[str, Any]:
    """The JSON that a job prints, or why it did not: a T4 has no flash kernel, for one."""
    env = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": JOBS[name].get("alloc_conf", "")}
    command = [*prefix, sys.executable, __file__, "--job", name]
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=deadline - time.monotonic()
        )
        return dict(json.loads(done.stdout))
    except subprocess.TimeoutExpired:
        return {"error": "out of time"}
    except json.JSONDecodeError:
        return {"error": done.stderr.strip().splitlines()[-1]}


def row(name: str, real: dict[str, Any], virtual: dict[str, Any]) -> str:
    if error := real.get("error") or virtual.get("error"):
        return f"| {name} | did not run: {error} |"
    peak = virtual["peak"]
    pairs = [
        (real[f"{a}_bytes"], peak[f"{b}_bytes"])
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
        real, virtual = measure(name, [], deadline), measure(name, dry_run, deadline)
        results["jobs"][name] = {"real": real, "virtual": virtual.get("peak", virtual)}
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
        print(json.dumps(train(JOBS[arguments.job])))
    elif torch.cuda.is_available():
        validate(arguments.results, arguments.only, arguments.gpu)
    else:
        sys.exit("PyTorch sees no GPU here.")
