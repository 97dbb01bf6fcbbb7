"""Imports the training libraries that are installed, so that Python saves their bytecode.

A dry run saves none, and compiling every installed file would take several times as long.
"""

import contextlib
import importlib
import sys

MODULES = [
    *("pytest", "torch._dynamo", "torch.distributed.fsdp", "transformers.trainer", "peft"),
    *("bitsandbytes", "deepspeed", "liger_kernel.transformers", "lightning", "timm", "wandb"),
    *("sentence_transformers", "trl.trainer.sft_trainer", "playwright.sync_api"),
]

sys.dont_write_bytecode = False
for module in MODULES:
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(module)
