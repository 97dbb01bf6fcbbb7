"""Finds the models on the GPU, called or not, and tells those that are trained from the rest."""

from __future__ import annotations

import gc
import inspect
import itertools
import math
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any

import torch
from torch.nn import Module

from dryfit.run import job, signs
from dryfit.run.patches import Function, around

# Diffusers' EMAModel and its kin are no modules, and keep a list of tensors.
AVERAGER = re.compile(r"EMA|Ema(?![a-z])|MovingAverage")
LEAST_SHARE_OF_A_COPY = 0.9  # it may lack the adapters

_named: weakref.WeakValueDictionary[str, Module] = weakref.WeakValueDictionary()
_frozen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def companions(parameter: Any) -> Iterator[Any]:
    """Where bitsandbytes and ZeRO keep the rest of a weight."""
    yield from (getattr(parameter, name, None) for name in ("SCB", "ds_tensor", "_local_shard"))
    state = getattr(parameter, "quant_state", None)
    while state is not None:
        yield state.absmax
        state = state.state2


def logical_elements(parameter: Any) -> int:
    state = getattr(parameter, "quant_state", None)
    if state is not None:
        return int(math.prod(state.shape))
    if hasattr(parameter, "_numels"):  # FSDP1's flat parameter
        return int(sum(parameter._numels))
    return int(getattr(parameter, "ds_numel", parameter.numel()))


def own_parameters(module: torch.nn.Module) -> Iterator[Any]:
    handle = module.__dict__.get("_handle")
    if hasattr(handle, "flat_param"):
        yield handle.flat_param  # type: ignore[union-attr]
    yield from (p for p in module._parameters.values() if p is not None)


def parameters_of(root: Module) -> list[Any]:
    found = {id(p): p for module in root.modules() for p in own_parameters(module)}
    # With use_orig_params, FSDP1's modules keep views of their flat parameter.
    views = {id(x) for p in found.values() for x in getattr(p, "_params", None) or ()}
    return [p for key, p in found.items() if key not in views]


def _bytes_on_gpu(tensors: Iterable[Any]) -> int:
    local = (getattr(x, "_local_tensor", x) for x in tensors if isinstance(x, torch.Tensor))
    return sum(
        {x.data_ptr(): x.nbytes for x in local if x.is_cuda and x.layout == torch.strided}.values()
    )


@dataclass
class Model:
    owner: Any  # a module, or an averager
    parameters: list[Any]
    name: str = ""
    trainable: int = 0
    original: Model | None = None  # of which it is a copy
    sizes: Counter[int] = field(init=False)

    def __post_init__(self) -> None:
        self.sizes = Counter(map(logical_elements, self.parameters))

    @property
    def total(self) -> int:
        return sum(size * count for size, count in self.sizes.items())

    def is_copy_of(self, other: Model) -> bool:
        return self.sizes <= other.sizes and self.total >= LEAST_SHARE_OF_A_COPY * other.total

    def facts(self) -> dict[str, Any]:
        is_module = isinstance(self.owner, Module)
        tensors = [x for p in self.parameters for x in (p, *companions(p))]
        return {
            "name": self.name,
            "class": job.class_of(self.owner) if is_module else type(self.owner).__name__,
            "total": self.total,
            "trainable": self.trainable,
            "copy_of": self.original.name if self.original else "",
            "bytes": _bytes_on_gpu(tensors),
        }


def _variables_of(frame: FrameType) -> dict[str, Any]:
    variables = frame.f_locals
    found = {**(frame.f_globals if signs.is_users(frame.f_code.co_filename) else {}), **variables}
    # Before Python 3.13 this is a copy, which would keep the function's old tensors alive.
    is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and not {"locals", "vars"} & {*frame.f_code.co_names}:
        variables.clear()
    return found


def _attributes_of(holder: Any) -> dict[Any, Any]:
    if issubclass(type(holder), (type, ModuleType, Module)):
        return {}
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def name_all(models: list[Model]) -> None:
    """As the script does: by a variable, or else an attribute as in `trainer.ref_model`."""
    names = {id(owner): name for name, owner in _named.items()}  # its functions may have ended
    scopes = [*map(_variables_of, signs.callers())][::-1]
    for depth in range(3):
        fresh = {
            id(value): (name, value)
            for scope in reversed(scopes)
            for name, value in reversed(scope.items())
            if id(value) not in names and not str(name).startswith("_")
        }
        names.update((key, str(name)) for key, (name, _) in fresh.items() if name != "self")
        scopes = [_attributes_of(value) for _, value in fresh.values() if depth < 2]
    taken: Counter[str] = Counter()
    for model in models:
        owners = [model.owner]
        while isinstance(owners[-1], Module):
            inner = (owners[-1]._modules.get(name) for name in job.WRAPPED)
            owners.append(next((x for x in inner if x is not None and x not in owners), None))
        named = next((x for x in owners if x is not None and id(x) in names), None)
        if isinstance(named, Module):
            _named[names[id(named)]] = named
        name = model.name or (type(model.owner).__name__ if named is None else names[id(named)])
        taken[name] += 1
        model.name = name if taken[name] == 1 else f"{name}_{taken[name]}"


def _is_pretrained(module: Module) -> bool:
    return hasattr(type(module), "from_pretrained")


def _lodgers(module: Module, trainable: Callable[[Any], int]) -> Iterator[Model]:
    """Whole models that a trained one only carries, as a LightningModule does its teacher."""
    if _is_pretrained(module):
        return
    children = [
        Model(child, parameters_of(child), name)
        for name, child in module.named_children()
        if not name.isdigit() and child._modules
    ]
    trained = [child for child in children if any(map(trainable, child.parameters))]
    for child in children:
        if any(child is x for x in trained):
            yield from _lodgers(child.owner, trainable)
        elif child.parameters:
            child.original = next((x for x in trained if child.is_copy_of(x)), None)
            if child.original or _is_pretrained(child.owner):
                yield child


def _on_gpu(parameter: Any) -> bool:
    return bool(parameter.is_cuda or hasattr(parameter, "ds_tensor"))


def _holders() -> list[Any]:
    """Every module and averager that the collector knows of."""
    objects = gc.get_objects()
    # There are millions, so this stays in C. id() would raise an audit event for each.
    kinds = [*map(type, objects)]
    keys = [*map(object.__hash__, kinds)]
    wanted = {
        key
        for key, kind in dict(zip(keys, kinds)).items()
        if issubclass(kind, Module) or AVERAGER.search(kind.__name__)
    }
    return [*itertools.compress(objects, map(wanted.__contains__, keys))]


def install() -> None:
    @around(gc, "freeze")  # as Unsloth and vLLM do, after which the collector lists nothing old
    def freeze(original: Function) -> None:
        _frozen.update({id(x): x for x in _holders() if type(x).__weakrefoffset__})
        original()


def find(trainable: Callable[[Any], int]) -> list[Model]:
    """The largest of the trained comes first. `trainable` counts a parameter's elements."""
    found = {id(x): x for x in (*_frozen.values(), *_holders())}
    # A compiler's graph borrows the parts of a model, and a replica is of one pass.
    modules = {
        key: x
        for key, x in found.items()
        if isinstance(x, Module)
        and not isinstance(x, torch.fx.GraphModule)
        and "_modules" in vars(x)
        and "_is_replica" not in vars(x)
    }
    inner = {id(child) for x in modules.values() for child in x._modules.values()}
    roots = [Model(x, parameters_of(x)) for key, x in modules.items() if key not in inner]
    roots.sort(key=lambda root: -root.total)
    for averager in (x for x in found.values() if not isinstance(x, Module)):
        lists = (x for x in _attributes_of(averager).values() if isinstance(x, (list, dict)))
        items = (x for held in lists for x in (held.values() if isinstance(held, dict) else held))
        roots.append(Model(averager, [x for x in items if isinstance(x, torch.Tensor)]))

    models: list[Model] = []
    claimed: set[int] = set()
    for root in roots:
        is_trained = isinstance(root.owner, Module) and any(map(trainable, root.parameters))
        for part in [*(_lodgers(root.owner, trainable) if is_trained else ()), root]:
            own = [p for p in part.parameters if id(p) not in claimed]
            claimed.update(map(id, own))
            count = sum(map(trainable, own))
            if count or any(map(_on_gpu, own)):
                models.append(Model(part.owner, own, part.name, count, part.original))
    models.sort(key=lambda model: (not model.trainable, -model.total))
    trained = [model for model in models if model.trainable]
    # An average of adapters copies only what is trained.
    stepped = [Model(x.owner, [*filter(trainable, x.parameters)]) for x in trained]
    for model in models[len(trained) :]:
        alike = (
            x for x, part in zip(trained, stepped) if model.is_copy_of(x) or model.is_copy_of(part)
        )
        model.original = model.original or next(alike, None)
    name_all(models)
    return models
