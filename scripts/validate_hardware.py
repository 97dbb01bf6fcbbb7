"""Runs the same jobs on this machine's GPU and on the virtual one, and compares their memory.

    python scripts/validate_hardware.py results.json

It needs build/dryfit, a CUDA build of PyTorch, a card of 12 GB or more that nothing else uses,
and no network. The paged job needs bitsandbytes, and the compiled one a C compiler. It prints
tables for docs/hardware.md, and takes about five minutes on an H100 with 16 cores.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import json
import os
import random
import subprocess
import sys
import threading
import time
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
CALLS = Path(__file__).parents[1] / "tests" / "hardware" / "calls.py"
FORMAT = 1
SECONDS_FOR_EACH = 300
STEPS, VARIED_STEPS = 3, 100
VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 32000, 1024, 8, 8, 4, 1024

# Each differs from the first in what its name says.
JOBS: dict[str, dict[str, Any]] = {
    "default": {},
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
    "convolutions-last": {"convolutions": True, "last": True},
    "compiled": {"compiled": True},
    # These two measure single calls into NVIDIA's libraries.
    "workspaces": {"calls": True},
    "workspaces-autotuned": {"calls": True, "autotuned": True},
    # Last, since the driver keeps 76 MiB of the card after it.
    "paged": {"paged": True},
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


def driver_files() -> list[str]:
    """What this process has open or mapped of NVIDIA's driver. A dry run must have nothing."""
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    mapped = Path("/proc/self/maps").read_text().split()
    marks = ("/dev/nvidia", "/libcuda.so.", "/libnvidia-ml.so.")
    return sorted({path for path in opened + mapped if any(mark in path for mark in marks)})


def train(job: dict[str, Any]) -> dict[str, Any]:
    context_at_start = used_on_device()
    model = (convolutions() if job.get("convolutions") else Decoder(job)).cuda()
    if job.get("last"):
        model.to(memory_format=torch.channels_last)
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
        "driver_files": driver_files(),
    }


def runs_within(job: dict[str, Any], limit: int) -> bool:
    """Whether the job still runs when PyTorch may reserve no more than that."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        train(job)
    except torch.OutOfMemoryError:
        return False
    return True


def command_for(name: str, seed: int) -> list[str]:
    if not JOBS[name].get("calls"):
        return [sys.executable, __file__, "--job", name]
    autotuned = ["--autotuned"] if JOBS[name].get("autotuned") else []
    return [sys.executable, str(CALLS), "--seed", str(seed), *autotuned]


def start(name: str, command: list[str]) -> subprocess.Popen[str]:
    """The job imports PyTorch, and waits for its input to close before it touches the card."""
    env = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": JOBS[name].get("alloc_conf", "")}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def finish(process: subprocess.Popen[str], is_dry: bool, given: str = "") -> dict[str, Any]:
    """What a job measured, or why it did not: a T4 has no flash kernel, for one."""
    try:
        output, errors = process.communicate(given, timeout=SECONDS_FOR_EACH)
        printed = (output + errors).partition(MARK)[2]
        measured = dict(json.loads(printed.partition("\n")[0]))
        if not is_dry or "calls" in measured:
            return measured
        report = json.loads(output)
        kept = {key: report[key] for key in ("unsure", "workspaces")}
        return {**report["peak"], **kept, "driver_files": measured["driver_files"]}
    except subprocess.TimeoutExpired:
        process.terminate()
        return {"error": "out of time"}
    except json.JSONDecodeError:
        lines = errors.strip().splitlines() or [f"exit status {process.returncode}"]
        cause = next((line for line in lines[::-1] if "Error: " in line), lines[-1])
        return {"error": cause, "log": errors[-4000:]}


def workspace_rows(real: dict[str, Any], virtual: dict[str, Any]) -> list[str]:
    """Each kind of call's tally, and then every call that left its range by over 1 MiB."""
    tally: dict[str, list[int]] = {}
    misses = []
    for measured, dry in zip(real["calls"], virtual["calls"]):
        call = f"{measured['call']} {measured['arguments']}"
        errors = [side["directions"].get("error") for side in (measured, dry)]
        if any(errors):
            misses += [] if all(errors) else [f"- {call} fails on one side: {errors}"]
            continue
        for direction, estimated in dry["directions"].items():
            workspace = measured["directions"][direction]["peak_bytes"] - estimated["peak_bytes"]
            low, _, high = estimated.get("estimate_bytes", [0, 0, 0])
            beyond = max(low - workspace, workspace - high, 0)
            tally.setdefault(measured["call"], []).append(beyond)
            if beyond > 2**20:
                misses.append(
                    f"- {call}, {direction}: {workspace:,} bytes, not {low:,} to {high:,}"
                )
    rows = [
        f"| {call} | {len(each)} | {each.count(0)} | {max(each) / 2**20:.1f} |"
        for call, each in tally.items()
    ]
    head = ["| call | workspaces | in range | most beyond it, MiB |", "|---|--:|--:|--:|"]
    return [*head, *rows, "", *misses]


def row(name: str, real: dict[str, Any], virtual: dict[str, Any]) -> str:
    if error := real.get("error") or virtual.get("error"):
        return f"| {name} | did not run: {error} |"
    if "calls" in real:
        return "\n".join([f"\n{name}:\n", *workspace_rows(real, virtual)])
    if virtual["driver_files"]:
        return f"| {name} | THE DRY RUN REACHED THE CARD: {virtual['driver_files']} |"
    pairs = [
        (real[f"{a}_bytes"], virtual[f"{b}_bytes"])
        for a, b in (("allocated", "allocated"), ("reserved", "reserved"), ("process", "device"))
    ]
    cells = [f"{truth / 2**20:.0f}, {dry / truth - 1:+.2%}" for truth, dry in pairs]
    cells += [f"{real['context_bytes'] / 2**20:.0f}", f"{1000 * real['step_seconds'][-1]:.0f}"]
    cells.append({True: "yes", False: "NO", None: ""}[real.get("runs_where_promised")])
    return f"| {name} | {' | '.join(cells)} |"


def validate(path: Path, names: list[str], gpu: str | None, seed: int) -> None:
    card = torch.cuda.get_device_properties(0)  # which makes no context
    results: dict[str, Any] = {
        "format": FORMAT,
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
    print("| job | allocated | reserved | process | context | step, ms | runs where it fits |")
    print("|---|--:|--:|--:|--:|--:|---|")
    dry_run = [str(DRYFIT), "run", "--json", "--gpu", gpu or card.name, "--"]
    card_is_free = threading.Lock()

    def on_card(name: str) -> dict[str, Any]:
        process = start(name, command_for(name, seed))
        promised = virtual[name].result().get("range_bytes", [""])[-1]
        with card_is_free:
            return finish(process, is_dry=False, given=str(promised))

    def dry(name: str) -> dict[str, Any]:
        return finish(start(name, dry_run + command_for(name, seed)), is_dry=True)

    # Real jobs take turns, while the next ones import. Dry runs leave the card alone.
    with (
        ThreadPoolExecutor(4) as turns,
        ThreadPoolExecutor((os.cpu_count() or 2) // 2 or 1) as pool,
    ):
        virtual = {name: pool.submit(dry, name) for name in names}
        for name, real in zip(names, turns.map(on_card, names)):
            results["jobs"][name] = {"real": real, "virtual": virtual[name].result()}
            path.write_text(json.dumps(results, indent=1) + "\n")
            print(row(name, **results["jobs"][name]), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", nargs="?", type=Path, default=Path("validation.json"))
    parser.add_argument("--gpu", help="the card's name for dryfit, if its own is not known")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB")
    parser.add_argument("--seed", type=int, default=0, help="draws the library calls")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        torch.backends.cudnn.benchmark = JOBS[arguments.job].get("autotuned", False)
        importlib.import_module("torch._dynamo")  # as the optimizer would, in its turn
        promised_bytes = sys.stdin.read()
        found = train(JOBS[arguments.job])
        # The smallest card on which the dry run says that it fits. No limit binds paged state.
        if promised_bytes and not JOBS[arguments.job].get("paged"):
            room = int(promised_bytes) - found["context_bytes"]
            found["runs_where_promised"] = runs_within(JOBS[arguments.job], room)
        print(MARK + json.dumps(found))
    elif torch.cuda.is_available():
        validate(arguments.results, arguments.only, arguments.gpu, arguments.seed)
    else:
        sys.exit("PyTorch sees no GPU here.")
