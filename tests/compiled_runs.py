"""Compares `plan` with what XLA's TPU compiler needs, and prints a Markdown table.

With --compile, it first asks the compiler again and rewrites tpu_compiler.jsonl.
"""

import json
import sys
import tempfile
from pathlib import Path

import program
from conformance.jobs import catalog_config

RECORD = Path(__file__).with_name("tpu_compiler.jsonl")
GIB = 1 << 30
GEMMA, LLAMA = "google/gemma-2b", "TinyLlama/TinyLlama-1.1B-Chat-v1.0"
LORA = {"lora_r": 4}
REMATERIALISED = {"bf16": True, "gradient_checkpointing": True}
# Model, layers, slice, global batch, length and the other settings.
JOBS = [
    (GEMMA, 2, "tpu-v3-8", 16, 512, LORA),
    (GEMMA, 4, "tpu-v3-8", 8, 1024, LORA | {"load_in_8bit": True}),
    (GEMMA, 2, "tpu-v5p-8", 16, 1024, {}),
    (GEMMA, 4, "tpu-v6e-4", 8, 2048, LORA | {"dtype": "bf16"}),
    (LLAMA, 2, "tpu-v2-8", 32, 512, {}),
    (LLAMA, 4, "tpu-v3-8", 16, 2048, LORA),
    (LLAMA, 4, "tpu-v5e-4", 16, 1024, {"bf16": True}),
    (LLAMA, 3, "tpu-v5p-8", 32, 2000, LORA | {"dtype": "bf16"}),
    (GEMMA, 18, "tpu-v3-8", 16, 1024, LORA | {"load_in_8bit": True}),
    (GEMMA, 18, "tpu-v3-8", 128, 1024, LORA | {"load_in_8bit": True}),
    (GEMMA, 18, "tpu-v3-8", 128, 8192, LORA | {"load_in_8bit": True}),
    (GEMMA, 18, "tpu-v3-8", 8, 4096, LORA | {"load_in_8bit": True} | REMATERIALISED),
]


def compile_all():
    from oracle import tpu  # needs JAX and libtpu

    for model, layers, gpu, batch, length, more in JOBS:
        job = {"gpu": gpu, "global_batch_size": batch, "max_length": length} | more
        figures = tpu.compile_step(catalog_config(model, layers), job)
        print(model, job, figures, file=sys.stderr, flush=True)
        yield {"model": model, "layers": layers, "job": job} | figures


def compare_all():
    """Each recorded job, with its plan."""
    with tempfile.TemporaryDirectory() as folder:
        for run in map(json.loads, RECORD.read_text().splitlines()):
            config = catalog_config(run["model"], run["layers"])
            (Path(folder) / "config.json").write_text(json.dumps(config))
            yield run, program.plan(model=folder, framework="keras", **run["job"])


def table():
    yield "| model, layers | slice, batch x length | method | XLA, GiB | dryfit | ratio | range |"
    yield "|---|---|---|--:|--:|--:|---|"
    for run, planned in compare_all():
        job, peak = dict(run["job"]), planned["peak"]
        cells = [
            f"{run['model'].split('/')[1].split('-')[0]}, {run['layers']}",
            f"{job.pop('gpu')}, {job.pop('global_batch_size')} x {job.pop('max_length')}",
            " ".join(key if on is True else f"{key}={on}" for key, on in job.items()) or "full",
            f"{run['bytes'] / GIB:.1f}" + ("" if run["compiled"] else ", refused"),
            f"{peak['allocated_bytes'] / GIB:.1f}",
            f"{peak['allocated_bytes'] / run['bytes']:.2f}",
            " to ".join(f"{bound / GIB:.1f}" for bound in peak["range_bytes"]),
        ]
        yield "| " + " | ".join(cells) + " |"


if __name__ == "__main__":
    if sys.argv[1:] == ["--compile"]:
        RECORD.write_text("".join(json.dumps(run) + "\n" for run in compile_all()))
    print(*table(), sep="\n")
