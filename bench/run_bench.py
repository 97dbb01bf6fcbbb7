"""How long a dry run takes beside the script's own imports, and how much RAM it needs.

run_bench.py [RUNS [WORD]] runs the jobs whose names have WORD. It fails if one misses its target.
Times are of the CPU, so that other work on the machine matters less.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

import dry

TRAINER_IMPORTS = "import peft, torch, transformers as t; t.Trainer, t.AutoModelForCausalLM"
GRPO_IMPORTS = f"{TRAINER_IMPORTS}; import datasets, trl; trl.GRPOTrainer"
LORA = "trainer.py --model . --bf16 --per_device_train_batch_size 2 --max_length 2048 --lora_r 16"
GRPO = "online.py grpo . max_completion_length=512"
VLLM = "use_vllm=true vllm_max_model_length=1024"
MOST_BYTES = 3e9
# In a process of its own, because a child starts with its parent's peak of RAM.
WRITE_MODEL = """
import pathlib, sys, hollow
from conformance.jobs import catalog_config
hollow.write_model(pathlib.Path(sys.argv[1]), catalog_config(sys.argv[2]))
"""


class Job(NamedTuple):
    model: str
    script: str
    imports: str
    most_imports: float | None  # its target, in multiples of their time


JOBS = {
    "7B LoRA": Job("meta-llama/Llama-2-7b-hf", LORA, TRAINER_IMPORTS, 2),
    "70B QLoRA": Job(
        "meta-llama/Llama-3.1-70B",
        f"{LORA} --load_in_4bit --gradient_checkpointing",
        TRAINER_IMPORTS,
        None,
    ),
    "8B GRPO, 512 new tokens": Job("meta-llama/Llama-3.1-8B", GRPO, GRPO_IMPORTS, 6),
    "8B GRPO, with vLLM": Job("meta-llama/Llama-3.1-8B", f"{GRPO} {VLLM}", GRPO_IMPORTS, 6),
}


def peak_of_descendants():
    """The most that any has had resident. wait4 misses one that its parent does not wait for."""
    peak = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            rows = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(row.split()[1]) for row in rows if row.startswith("VmHWM"))])
    return peak * 1024


def run_once(command, folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(command, cwd=folder, env=dry.environment(folder), **quiet)
    peak = 0
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        peak = max(peak, peak_of_descendants())
        time.sleep(0.2)
    _, status, usage = ended
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024)


def measure(commands, folder, runs):
    """Each one's median seconds and peak RAM in bytes. They take turns, since speed drifts."""
    rounds = [[run_once(command, folder) for command in commands] for _ in range(runs)]
    return [
        (statistics.median(seconds for seconds, _ in results), max(peak for _, peak in results))
        for results in zip(*rounds, strict=True)
    ]


def meets_target(name, job, runs):
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        subprocess.run([sys.executable, "-c", WRITE_MODEL, folder, job.model], check=True)
        command = dry.command_for("--gpu h100", f"python {dry.SCRIPTS}/{job.script}")
        baseline = [sys.executable, "-c", job.imports]
        (imports, _), (seconds, memory) = measure([baseline, command], folder, runs)
    is_met = not job.most_imports or (seconds <= job.most_imports * imports and memory < MOST_BYTES)
    print(
        f"{name}: {seconds:.1f} s, {seconds / imports:.2f} x its imports ({imports:.1f} s),"
        f" {memory / 1e9:.2f} GB"
        + ("" if is_met else f". The target is {job.most_imports} x, in 3 GB")
    )
    return is_met


runs = int(sys.argv[1]) if len(sys.argv) > 1 else 3
word = sys.argv[2] if len(sys.argv) > 2 else ""
results = [meets_target(name, job, runs) for name, job in JOBS.items() if word in name]
sys.exit(not all(results))
