"""The functions of torch, as a model sees them while it is recorded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # which meta kernels import, and which must see torch as it is
import torch.fx.experimental._config
import torch.utils._device

from dryfit.record.modes import Autocast
from dryfit.record.patching import replace, when_recording
from dryfit.record.scope import Unrecordable, current
from dryfit.record.symbols import Symbol, called, is_symbol, plain
from dryfit.record.tensors import Traced, apply, is_traced


def _from_data(data: Any, dtype: Any = None, **_: Any) -> Any:
    """torch.tensor, whose values take no part."""
    if is_traced(data):
        return data.to(dtype)
    sizes: list[Any] = []
    while isinstance(data, (list, tuple)):
        sizes.append(called("len", len, data) if is_symbol(data) else len(data))
        data = data[0] if plain(sizes[-1]) else 0.0
    if hasattr(data, "__array_interface__"):
        sizes, data = [*sizes, *data.shape], data.flat[0].item()
    if dtype is None and not isinstance(data, float):
        dtype = torch.bool if isinstance(data, bool) else torch.int64
    return torch.empty(sizes, dtype=dtype)


def _recorded(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: apply(name, real, args, kwargs)


def _refuse_function(cls: type, *_: Any, **__: Any) -> Any:
    raise Unrecordable(f"{cls.__name__} has a backward pass of its own")


def install() -> None:
    """Must come before the models' files are imported, since they may bind these names."""
    torch.utils._device._device_constructors()  # which keeps the real ones, for meta tensors
    functional = torch.nn.functional
    spaces = {
        "": (torch, [*dir(torch._C._VariableFunctions), *torch.functional.__all__]),
        "linalg_": (torch.linalg, dir(torch.linalg)),
        "fft_": (torch.fft, dir(torch.fft)),
        "special_": (torch.special, dir(torch.special)),
    }
    for prefix, (space, names) in [*spaces.items(), ("", (functional, dir(functional)))]:
        for name in dict.fromkeys(names):
            real: Any = vars(space).get(name)
            is_operator = callable(real) and not isinstance(real, type) and name[0].islower()
            if is_operator and not name.startswith(("has_torch", "handle_torch", "is_grad")):
                when_recording(space, name, _recorded(prefix + name, real))

    finfo = torch.finfo
    for name, replacement in {
        "tensor": _from_data,
        "as_tensor": _from_data,
        "from_numpy": _from_data,
        "numel": Traced.numel,
        "is_floating_point": Traced.is_floating_point,
        "is_complex": Traced.is_complex,
        "finfo": lambda dtype=torch.float32: finfo(plain(dtype)),
        "is_autocast_enabled": lambda *_: not Autocast.depth_off and Symbol("job.autocast", False),
        "get_autocast_dtype": lambda *_: Symbol("job.autocast", torch.float32),
        "get_default_dtype": lambda: (
            Symbol("job.dtype", torch.float32) if current().constructs else torch.float32
        ),
        "_check": lambda *_: None,
    }.items():
        when_recording(torch, name, replacement)
    for name in dir(torch.nn.init):
        if name.endswith("_") and not name.startswith("_"):
            when_recording(torch.nn.init, name, lambda tensor, *_, **__: tensor)
    when_recording(torch.nn.init, "_calculate_fan_in_and_fan_out", lambda _: (1, 1))
    replace(torch, autocast=Autocast)
    replace(torch.autograd.Function, apply=classmethod(_refuse_function))
    torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
