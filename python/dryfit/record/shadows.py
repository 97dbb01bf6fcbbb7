"""Python's built-in functions, for Symbols. They go into the globals of the traced modules."""

from __future__ import annotations

import math
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from dryfit.record import configs, loops, tensors
from dryfit.record.scope import tokens_in
from dryfit.record.symbols import Items, called, is_symbol

_done: set[str] = set()


def _has_symbol(values: Any) -> bool:
    return any(
        is_symbol(each) or (type(each) in (list, tuple) and _has_symbol(each)) for each in values
    )


def _function(real: Callable[..., Any]) -> Callable[..., Any]:
    def shadow(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not _has_symbol(args):
            return real(*args, **kwargs)
        return called(real.__name__, real, *args)

    return shadow


def _class(real: type, make: Callable[..., Any]) -> type:
    """Still a class to isinstance."""

    class Shadow(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

    return Shadow(real.__name__, (), {"shadowed": real})


class _SortedSet(set[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__()))


def _set(*args: Any) -> set[Any]:
    if not (args and is_symbol(args[0])):
        return set(*args)
    return _SortedSet(called("distinct", lambda values: sorted(set(values)), args[0]).pinned())


def _len(value: Any) -> Any:
    if is_symbol(value):
        return called("len", len, value)
    if tensors.is_gathered(value):
        return value[0].rounds
    return value.symbolic_length() if hasattr(type(value), "symbolic_length") else len(value)


def _min(*args: Any, **kwargs: Any) -> Any:
    sizes = [each for each in args if is_symbol(each) and tokens_in(each.text) == [each.text]]
    if len(args) == 2 and sizes and any(type(each) is int and each == 0 for each in args):
        return 0  # which spares the guards of all that follows from it
    return _function(min)(*args, **kwargs)


def _divmod(left: Any, right: Any) -> tuple[Any, Any]:
    return left // right, left % right


def _same_if_symbol(real: type) -> type:
    return _class(real, lambda *args: args[0] if args and is_symbol(args[0]) else real(*args))


_MATH = types.SimpleNamespace(**vars(math))
for _name in ("sqrt", "log", "log2", "exp", "ceil", "floor", "prod", "pow"):
    setattr(_MATH, _name, _function(getattr(math, _name)))

_NUMPY = types.SimpleNamespace(**vars(numpy) | {"sqrt": _function(numpy.sqrt)})

SHADOWS: dict[str, Any] = {
    "int": _class(int, _function(int)),
    "float": _class(float, _function(float)),
    "set": _class(set, _set),
    "min": _min,
    "max": _function(max),
    "sum": _function(sum),
    "len": _len,
    "divmod": _divmod,
    "range": loops.symbolic_range,
    "enumerate": loops.symbolic_enumerate,
    "getattr": configs.attribute_or_default,
}
FOR_CONFIGS = SHADOWS | {"list": _same_if_symbol(list), "tuple": _same_if_symbol(tuple)}
Items.iterate = loops.over_list


def shadowing(namespace: dict[str, Any], shadows: dict[str, Any]) -> dict[str, Any]:
    """What to put into a module's globals."""
    added = {name: shadow for name, shadow in shadows.items() if name not in namespace}
    libraries = {"math": (math, _MATH), "np": (numpy, _NUMPY)}
    return added | {name: x for name, (real, x) in libraries.items() if namespace.get(name) is real}


def install(module_name: str) -> None:
    if module_name not in _done and not module_name.startswith(("torch.", "builtins")):
        _done.add(module_name)
        namespace = vars(sys.modules[module_name])
        namespace.update(shadowing(namespace, SHADOWS))
