"""Draws the types' jobs, and runs them through the real libraries."""

import itertools
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import vgpu
from conformance import compare

# A job that the libraries cannot run is tried without each of these in turn.
LEVERS = [
    ("load_in_4bit", "use_bnb_nested_quant"),
    ("lora_r", "lora_dropout", "lora_target_modules"),
    ("gradient_checkpointing", "use_reentrant"),
]


def drawn(model_types, round_, scratch):
    """Each type's jobs, as drawing.py prints them. With no types named, it takes all."""
    env = vgpu.environment(compare.card_of("a100-80gb", compare.ROOMY), scratch)
    env |= dict.fromkeys(
        ["HF_HUB_OFFLINE", "PYTORCH_NVML_BASED_CUDA_CHECK", "OMP_NUM_THREADS"], "1"
    )
    command = [sys.executable, "-m", "conformance.types.drawing", str(round_), *model_types]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def origin(frames):
    """The innermost lines outside PyTorch. Backward has none."""
    outside = (x for x in frames if not re.search("/(torch|dryfit)/", x["filename"]))
    lines = [f"{Path(x['filename']).name}:{x['line']}" for x in itertools.islice(outside, 2)]
    return " < ".join(lines) or "backward"


def labelled(events, snapshot):
    """The reader's label is the innermost line, which on the virtual GPU is always its own."""
    entries = pickle.loads(snapshot.read_bytes())["device_traces"][0]  # the oracle wrote it
    large = [x for x in entries if x["action"] == "alloc" and x["size"] > compare.SMALL]
    return [(key, origin(large[key[1]]["frames"])) for key, _ in events]


def run(oracle, job, folder, keep):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(job["config"]))
    # The second step finds the optimizer's state. An engine may settle only after it.
    steps = {} if "num_processes" in job["settings"] else {"max_steps": 2}
    card = compare.card_of(job["gpu"], compare.ROOMY)
    result = oracle.run(folder, job["settings"] | steps, card)
    if result["oom"]:
        raise RuntimeError("it does not fit in 1 TiB")
    snapshot = folder / "snapshot.pickle"
    events = labelled(compare.until_teardown(compare.large_events(snapshot)), snapshot)
    (keep / f"{job['name']}.json").write_text(json.dumps(events))
    measured = {key: result[key] for key in ("parameters", "allocated", "reserved")}
    return measured | {"events": len(events), "trace": compare.digest_of_trace(events)}


def measure(oracle, job, folder, keep):
    """The job's row. Its large events go into the folder `keep`."""
    for lever in [(), *(lever for lever in LEVERS if lever[0] in job["settings"])]:
        job = job | {"settings": {k: x for k, x in job["settings"].items() if k not in lever}}
        try:
            return job | {"measured": run(oracle, job, folder, keep)}
        except RuntimeError as error:
            lines = str(error).strip().splitlines()
            why = next((x for x in reversed(lines) if "Error" in x.split(":")[0]), lines[-1])
    return {"name": job["name"], "why": why.replace(str(folder), "MODEL")[:200]}


def rows_of(oracle, drawing, folder, keep):
    rows = [measure(oracle, job, folder, keep) for job in drawing["jobs"]]
    return [{"type": drawing["type"]} | row for row in rows or [{"why": drawing["why"]}]]
