"""Prints its releases, then runs the job in each folder named on standard input and names it back.

Importing the libraries takes far longer than a job, so they are imported once and each job gets a
fork, with an allocator and a card of its own.
"""

import contextlib
import ctypes
import gc
import importlib
import importlib.metadata
import json
import os
import sys
import traceback
from pathlib import Path

import accelerate
import torch
import transformers

from dryfit import values
from dryfit.run.host import SkippingHostWork
from operators import packages
from oracle import loading, ranks, train

LIBRARIES = {
    "trl": "trl.trainer.sft_trainer",
    "sentence-transformers": "sentence_transformers",
    "lightning": "lightning",
}
RELEASES = ["peft", "accelerate", "bitsandbytes", "liger-kernel", "deepspeed", *LIBRARIES]


def peak_on_host():
    """Of pinned memory and of tensors above 1 MiB, as the virtual GPU counts them."""
    read = ctypes.CDLL(None).dryfit_peak_on_host
    read.restype = ctypes.c_size_t
    return read()


def measure(folder):
    request = json.loads((folder / "request.json").read_text())
    os.environ.update(request["card"])
    is_long = "varied" in request["job"]  # too long to keep its history
    values.install(SkippingHostWork() if "num_processes" in request["job"] else None)
    if request["job"].get("hybrid_kernels"):
        packages.skip_kernels()
    if "alloc_conf" in request["job"]:
        torch._C._accelerator_setAllocatorSettings(request["job"]["alloc_conf"])
    if not is_long:
        torch.cuda.memory._record_memory_history(stacks=os.environ.get("ORACLE_STACKS", "python"))
    result = {"oom": None, "parameters": None}
    try:
        result["parameters"] = train.train(folder, request["job"])
    except torch.OutOfMemoryError as error:
        result["oom"] = str(error)
    result["allocated"] = torch.cuda.max_memory_allocated()
    result["reserved"] = torch.cuda.max_memory_reserved()
    result["pinned"] = torch.cuda.host_memory_stats().get("allocated_bytes.peak", 0)
    result["on_host"] = peak_on_host()
    result["steps"] = train.Progress.steps
    if not is_long:
        torch.cuda.memory._dump_snapshot(str(folder / "snapshot.pickle"))
    (folder / "result.json").write_text(json.dumps(result))


def warm_up(folder):
    """Does before the fork what would take each job most of its time."""
    job = json.loads((folder / "request.json").read_text())["job"]
    if module := LIBRARIES.get("trl" if "method" in job else job.get("framework")):
        importlib.import_module(module)
    config = transformers.AutoConfig.from_pretrained(folder)
    models = type(config).__module__.replace(".configuration_", ".modeling_")
    if not job.get("hybrid_kernels"):  # those packages would start CUDA, which forbids the fork
        with contextlib.suppress(ModuleNotFoundError):  # some types use another's classes
            importlib.import_module(models)
    if loading.IS_V5:
        mapping = importlib.import_module("transformers.conversion_mapping")
        mapping.get_checkpoint_conversion_mapping(config.model_type)
    # Accelerate would import DeepSpeed only to ask whether it wraps the model.
    accelerate.utils.other.is_deepspeed_available = lambda: "zero_stage" in job


def main():
    ranks.install_patches()
    importlib.import_module("transformers.trainer")
    releases = {name: importlib.metadata.version(name) for name in RELEASES}
    releases |= {"transformers": transformers.__version__, "torch": torch.__version__}
    print(json.dumps(releases), flush=True)
    for line in sys.stdin:
        folder = Path(line.strip())
        warm_up(folder)
        gc.freeze()  # or a collection in the fork would copy every page
        if os.fork() == 0:
            with open(folder / "log.txt", "w") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            try:
                measure(folder)
            except BaseException:
                traceback.print_exc()
            sys.stderr.flush()
            os._exit(0)
        os.wait()
        (folder / "model.safetensors").unlink(missing_ok=True)
        print(folder, flush=True)


if __name__ == "__main__":
    main()
