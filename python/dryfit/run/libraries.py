"""What particular libraries need in order to run with no GPU, no toolkit and no account."""

from __future__ import annotations

import functools
from typing import Any

from dryfit.run import channel
from dryfit.run.patches import Function, after_import, around

# Their kernels work in place, so they need not be compiled in order to do nothing.
DEEPSPEED_OPTIMIZERS = {"fused_adam", "fused_lion", "cpu_adam", "cpu_adagrad", "cpu_lion"}


class _NoKernels:
    def __getattr__(self, _: str) -> Function:
        return lambda *_, **__: 0


@after_import("deepspeed.ops.op_builder.builder")
def _deepspeed_kernels(module: Any) -> None:
    import torch

    # Importing DeepSpeed asks nvcc for its version whenever there is a GPU.
    version = tuple(int(part) for part in str(torch.version.cuda).split(".")[:2])
    module.installed_cuda_version = lambda *_, **__: version

    @around(module.OpBuilder, "load")
    def load(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        return (
            _NoKernels() if self.name in DEEPSPEED_OPTIMIZERS else original(self, *args, **kwargs)
        )


@after_import("wandb")
def _wandb(module: Any) -> None:
    module.login = lambda *_, **__: True

    @around(module, "init")
    def init(original: Function, *args: Any, **kwargs: Any) -> Any:
        channel.note("blocked", "Weights & Biases")
        return original(*args, **{**kwargs, "mode": "disabled"})


@after_import("transformers.modeling_utils")
def _hub_kernels(module: Any) -> None:
    load = module.PreTrainedModel.from_pretrained.__func__

    @functools.wraps(load)
    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("use_kernels"):
            channel.note("hub-kernels")
        return load(*args, **kwargs)

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


@after_import("transformers.trainer_pt_utils")
def _predictions_on_host(module: Any) -> None:
    """NumPy would write out the logits of a whole evaluation, which host.py only counts."""

    @around(module, "numpy_pad_and_concatenate")
    def join(original: Function, first: Any, second: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        from dryfit.values.contents import LARGE_FLOATS

        if first.dtype.kind != "f" or first.ndim < 2 or first.size < LARGE_FLOATS:
            return original(first, second, *args, **kwargs)
        shape = len(first) + len(second), max(first.shape[1], second.shape[1]), *first.shape[2:]
        return torch.empty(shape, dtype=getattr(torch, first.dtype.name), device="cpu").numpy()
