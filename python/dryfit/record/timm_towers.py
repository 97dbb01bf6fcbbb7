"""timm builds a model from its name alone, so one is recorded as weights that never run."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from dryfit.record.patching import when_recording
from dryfit.record.scope import untraced
from dryfit.record.symbols import is_symbol


def _weights_of(module: Any) -> Any:
    if type(module) is torch.nn.Linear:
        return torch.nn.Linear(module.in_features, module.out_features, module.bias is not None)
    copy = torch.nn.Module()
    for name, tensor in module.named_parameters(recurse=False):
        copy.register_parameter(name, torch.nn.Parameter(torch.empty(tuple(tensor.shape))))
    for name, tensor in module.named_buffers(recurse=False):
        dtype = None if tensor.is_floating_point() else tensor.dtype
        copy.register_buffer(name, torch.empty(tuple(tensor.shape), dtype=dtype))
    for name, child in module.named_children():
        if child.state_dict():
            copy.add_module(name, _weights_of(child))
    return copy


@functools.cache
def install() -> None:
    """Once a model's file has imported timm."""
    timm = sys.modules["timm"]
    real = functools.cache(timm.create_model)

    def create(name: Any, **options: Any) -> Any:
        name = str(name)
        options = {key: x.pinned() if is_symbol(x) else x for key, x in options.items()}
        with untraced(), torch.device("meta"):
            model = real(name, **options)
        return _weights_of(model)

    when_recording(timm, "create_model", create)
