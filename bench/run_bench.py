"""How long a dry run takes beside the script's own imports, and how much RAM it needs."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dry
import hollow
from conformance.jobs import catalog_config

IMPORTS = "import peft, torch, transformers as t; t.Trainer, t.AutoModelForCausalLM"
SIZES = "--bf16 --per_device_train_batch_size 2 --max_length 2048 --lora_r 16"
JOBS = {
    "meta-llama/Llama-2-7b-hf": SIZES,
    "meta-llama/Llama-3.1-70B": SIZES + " --load_in_4bit --gradient_checkpointing",
}


def measure(command, folder):
    """The median seconds of three runs, and the largest process's peak RAM in bytes."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen(command, cwd=folder, env=dry.environment(folder), **quiet)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), usage.ru_maxrss * 1024


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    imports, memory = measure([sys.executable, "-c", IMPORTS], folder)
    print(f"imports alone: {imports:.1f} s, {memory / 1e9:.2f} GB")
    for model, options in JOBS.items():
        hollow.write_model(folder, catalog_config(model))
        script = f"python {dry.SCRIPTS}/trainer.py --model . {options}"
        seconds, memory = measure(dry.command_for("--gpu h100", script), folder)
        print(
            f"{model}: {seconds:.1f} s ({seconds / imports:.2f} x imports), {memory / 1e9:.2f} GB"
        )
