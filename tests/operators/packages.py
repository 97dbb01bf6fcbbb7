"""The fused kernels of hybrid layers, by Transformers' names for them.

To record their cases, install tests/requirements-hybrid.txt as that file says. Kernels are not
compiled, as they would do nothing, and autotuners take their first candidate without a benchmark.
"""

import functools
import importlib
import importlib.util
import sys
import types

MODULES = {
    "causal_conv1d_fn": "causal_conv1d",
    "chunk_gated_delta_rule": "fla.ops.gated_delta_rule",
    "mamba_chunk_scan_combined": "mamba_ssm.ops.triton.ssd_combined",
    "mamba_inner_fn": "mamba_ssm.ops.selective_scan_interface",
    "selective_scan_fn": "mamba_ssm.ops.selective_scan_interface",
    "mamba_split_conv1d_scan_combined": "mamba_ssm.ops.triton.ssd_combined",
}


def nothing(*_, **__):
    pass


@functools.cache
def skip_kernels():
    importlib.import_module("dryfit.run.triton_kernels")
    from triton.runtime.autotuner import Autotuner

    Autotuner.run = lambda tuner, *_, **__: setattr(tuner, "best_config", tuner.configs[0])
    # The extension only launches kernels, on tensors that the package's Python has made.
    extension = sys.modules["causal_conv1d_cuda"] = types.ModuleType("causal_conv1d_cuda")
    extension.causal_conv1d_fwd = extension.causal_conv1d_bwd = nothing
    sys.modules["selective_scan_cuda"] = importlib.import_module("operators.selective_scan")
    # Its __init__.py would import whole models, and further extensions.
    sys.modules["mamba_ssm"] = importlib.util.module_from_spec(
        importlib.util.find_spec("mamba_ssm")
    )


def __getattr__(name):
    if name not in MODULES:
        raise AttributeError(name)
    skip_kernels()
    return getattr(importlib.import_module(MODULES[name]), name)
