"""Compares `plan` with peaks that others measured on real cards, and prints a Markdown table.

Reads measured-runs.jsonl from the folder in DRYFIT_CORPUS. With --run, compares `dryfit run`.
"""

import contextlib
import json
import os
import shlex
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import dry
import program
from conformance.jobs import catalog_config

UNITS = {"bytes": 1, "MiB": 1 << 20, "GiB": 1 << 30}
GIB = UNITS["GiB"]
# From scripts/benchmarks/accelerate.yaml in fms-acceleration, where the sharded runs were made.
FMS_FSDP = {"fsdp": "full_shard", "fsdp_cpu_ram_efficient_loading": True}


@dataclass
class Row:
    name: str
    allocated: float
    reserved: float | None
    sharded: bool
    planned: dict | None = None  # absent where dryfit refuses the model

    def error(self, figure):
        return self.planned[f"{figure}_bytes"] / getattr(self, figure) - 1


def loop_settings(run):
    extra = run["extra"]
    settings = {"framework": "plain" if run["framework"] == "custom-loop" else "transformers"}
    if extra.get("previous_step_outputs_live"):
        settings["keep_outputs"] = "next-step"
    elif extra.get("outputs_live_during_backward"):
        settings["keep_outputs"] = "backward"
    if extra.get("grad_clip") is False:
        settings["max_grad_norm"] = 0
    if run["autocast"] != "none":
        settings[run["autocast"]] = True
    return settings | {
        name: extra[name] for name in ("use_reentrant", "use_cache") if name in extra
    }


def weight_settings(run):
    settings = {"dtype": run["weights_dtype"]}
    if quantised := run["extra"].get("quant"):
        settings = {
            "dtype": quantised["compute_dtype"],
            "load_in_4bit": True,
            "use_bnb_nested_quant": quantised["double_quant"],
        }
        if run["device_count"] == 1:
            settings["kbit_upcast"] = (
                "norms" if quantised.get("prepared_by") == "SFTTrainer" else "all"
            )
    if lora := run["lora"]:
        settings["lora_r"], settings["lora_dropout"] = lora["r"], lora["dropout"]
        settings["lora_target_modules"] = ",".join(lora["targets"])
    return settings


def attention_settings(run):
    extra = run["extra"]
    settings = {"attn_implementation": run["attention"], "padded": False}
    if "mem-efficient" in extra.get("sdpa_backend", ""):
        settings["sdpa_backend"] = "efficient"
    elif run["attention"] == "sdpa" and "Windows" in extra.get("os", ""):
        # PyTorch's Windows builds have no flash kernel, and at that release the memory-efficient
        # one did not take grouped heads.
        settings["sdpa_backend"] = "math"
    return settings


def settings_of(run):
    return {
        "model": run["model"],
        "gpu": f"{run['device_count']}x{run['device']}",
        **(FMS_FSDP if run["parallel"] == "fsdp" else {}),
        "transformers_version": run["versions"]["transformers"],
        "torch_version": run["versions"]["torch"],
        "per_device_train_batch_size": run["micro_batch"],
        "gradient_accumulation_steps": run["grad_accum"],
        "max_length": run["seq_len"],
        "fixed_length": True,
        "gradient_checkpointing": run["checkpointing"],
        "optim": run["optimizer"],
        **loop_settings(run),
        **weight_settings(run),
        **attention_settings(run),
    }


def planned_peak(run):
    return program.plan(**settings_of(run))["peak"]


def dry_run_peak(run):
    """For the T4 runs alone, whose loop is rebuilt in scripts/t4_loop.py."""
    import hollow  # imports PyTorch, which the other table does without

    with tempfile.TemporaryDirectory() as name:
        folder = hollow.write_model(Path(name), catalog_config(run["model"]))
        command = f"python {dry.SCRIPTS}/t4_loop.py . {shlex.quote(json.dumps(run))}"
        outside = run["extra"]["cuda_context_mib"]
        return dry.report(folder, f"--gpu t4 --outside_memory {outside}MiB", command)["peak"]


def compare(run, find_peak):
    metrics = {m["metric"]: m["value"] * UNITS[m["unit"]] for m in [run, *run["other_metrics"]]}
    row = Row(
        run["id"], metrics["max_allocated"], metrics.get("max_reserved"), run["parallel"] == "fsdp"
    )
    with contextlib.suppress(ValueError):
        row.planned = find_peak(run)
    return row


def compare_all(corpus, find_peak=planned_peak, device=None):
    runs = map(json.loads, (corpus / "measured-runs.jsonl").read_text().splitlines())
    runs = [run for run in runs if run["grade"] == "A"]
    return [compare(run, find_peak) for run in runs if device in (None, run["device"])]


def mean_error(rows, figure):
    comparable = [row for row in rows if row.planned and getattr(row, figure)]
    return statistics.mean(abs(row.error(figure)) for row in comparable)


def table(rows):
    yield "| run | measured, GiB | dryfit, GiB | allocated | reserved |"
    yield "|---|--:|--:|--:|--:|"
    for row in rows:
        cells = ["not modelled", "", ""]
        if row.planned:
            cells = [
                f"{row.planned['allocated_bytes'] / GIB:.2f}",
                f"{row.error('allocated'):+.2%}",
                f"{row.error('reserved'):+.1%}" if row.reserved else "",
            ]
        yield "| " + " | ".join([row.name, f"{row.allocated / GIB:.2f}", *cells]) + " |"
    covered = [row for row in rows if row.planned]
    yield (
        f"\n{len(covered)} of {len(rows)} runs are covered. Mean error: "
        f"{mean_error(rows, 'allocated'):.2%} allocated, {mean_error(rows, 'reserved'):.1%} "
        f"reserved. Worst allocated: {max(abs(row.error('allocated')) for row in covered):.2%}."
    )


if __name__ == "__main__":
    method = (dry_run_peak, "T4") if sys.argv[1:] == ["--run"] else ()
    print(*table(compare_all(Path(os.environ["DRYFIT_CORPUS"]), *method)), sep="\n")
