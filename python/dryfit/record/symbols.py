"""Numbers, texts and lists that know the expression that gave them.

A Symbol is no subclass of int, because C code would read one unseen. Whatever needs its plain value
must ask for it, and that becomes a guard.
"""

from __future__ import annotations

import json
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

from dryfit.record.scope import Current, Unrecordable, bare, current, for_any_layer

UNKNOWN: Any = object()  # a config class is traced with no values at all
INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
}
ORDERS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def is_symbol(value: Any) -> bool:
    return issubclass(type(value), Symbol)


def plain(value: Any) -> Any:
    """The value in this run, with no guard."""
    if is_symbol(value):
        return value.value
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, slice):
        return slice(plain(value.start), plain(value.stop), plain(value.step))
    return value


def spelled(value: Any, spell: Callable[[Any], str] | None = None) -> str:
    """As a program writes it. `spell` is for the parts of a container."""
    spell = spell or spelled
    if is_symbol(value):
        return str(value.text)
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(bare(spell(each)) for each in value)}]"
    if isinstance(value, dict):
        pairs = (f"{json.dumps(str(key))}: {bare(spell(each))}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, slice):
        ends = [value.start, value.stop] + [value.step] * (value.step is not None)
        return ":".join("" if end is None else spell(end) for end in ends)
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "1e308").replace("nan", "0.0")
    if isinstance(value, str):
        return json.dumps(value)
    if value is None or isinstance(value, (int, torch.dtype)):
        return str(value)
    if value is Ellipsis:
        return "..."
    raise Unrecordable(f"a program cannot hold a {type(value).__name__}")


def derived(text: str, function: Callable[..., Any], *operands: Any) -> Any:
    values = [plain(each) for each in operands]
    unknown = [each for each in operands if is_symbol(each) and each.value is UNKNOWN]
    return type(unknown[0])(text, UNKNOWN) if unknown else Symbol(text, function(*values))


def called(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    text = f"{name}({', '.join(bare(spelled(each)) for each in operands)})"
    return derived(text, function, *operands)


def _is_torch_asking() -> bool:
    """torch.nn compares its arguments only to refuse them."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("torch.nn.")


class Symbol:
    __slots__ = ("text", "value")

    def __new__(cls, text: str, value: Any) -> Symbol:
        has_items = cls is Symbol and type(value) in (list, tuple, dict, str)
        return object.__new__(Items if has_items else cls)

    def __init__(self, text: str, value: Any) -> None:
        self.text = text
        self.value = value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pinned(self) -> Any:
        if Current.run is None:
            return self.value
        if isinstance(self.value, bool):
            return bool(self)
        if isinstance(self.value, dict):
            raise Unrecordable(f"all of {self.text} is read")
        self.value = current().decide(self.text, self.value)
        return self.value

    def __bool__(self) -> bool:
        if Current.run is None or (self.text[0] == "(" and _is_torch_asking()):
            return bool(self.value)
        return bool(current().decide(self.text, self.value is not UNKNOWN and bool(self.value)))

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __array__(self, *_: Any, **__: Any) -> Any:
        return numpy.array(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __format__(self, spec: str) -> str:
        """A text may go into a name. A number goes only into messages."""
        return format(self.pinned() if isinstance(self.value, str) else self.value, spec)

    def __str__(self) -> str:
        return format(self, "")

    def __repr__(self) -> str:
        return repr(self.value)

    def __deepcopy__(self, _memo: Any) -> Symbol:
        return self

    def __copy__(self) -> Symbol:
        return self

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        if isinstance(self.value, str) and Current.run is not None:
            if type(other) is str:
                Current.run.options.setdefault(for_any_layer(self.text), {})[spelled(other)] = other
            return self.pinned() == other
        if is_symbol(other) and other.text == self.text:
            return True
        return derived(f"({self.text} == {spelled(other)})", operator.eq, self, other)

    def __ne__(self, other: Any) -> Any:
        same = self.__eq__(other)
        if same is NotImplemented or type(same) is bool:
            return same if same is NotImplemented else not same
        return not same

    def __neg__(self) -> Any:
        return derived(f"(-{self.text})", operator.neg, self)

    def __abs__(self) -> Any:
        return called("abs", abs, self)

    def __round__(self) -> Any:
        return called("round", round, self)

    def __and__(self, other: Any) -> Any:
        return self.pinned() & other

    def __or__(self, other: Any) -> Any:
        return self.pinned() | other

    def __xor__(self, other: Any) -> Any:
        return self.pinned() ^ other

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(name)
        if name == "is_floating_point":
            return called("is_float", operator.attrgetter(name), self)
        return getattr(self.pinned(), name)


class Items(Symbol):
    """A list, a dict or a text. A number must not look iterable."""

    __slots__ = ()
    iterate: Callable[[Any], Iterator[Any]]  # loops.py has it

    def __len__(self) -> int:
        return int(called("len", len, self))

    def __iter__(self) -> Iterator[Any]:
        return Items.iterate(self)

    def __contains__(self, item: Any) -> bool:
        if isinstance(self.value, str):
            return item in self.pinned()
        if isinstance(self.value, dict):
            return bool(Symbol(f"has({self.at(item)})", item in self.value))
        return bool(called("contains", operator.contains, self, item))

    def at(self, key: Any) -> str:
        key = key.pinned() if is_symbol(key) and isinstance(key.value, str) else key
        if type(key) is str and key.isidentifier():
            return f"{self.text}.{key}"
        return f"{self.text}[{bare(spelled(key))}]"

    def __getitem__(self, key: Any) -> Any:
        text = self.at(key)
        if not isinstance(self.value, dict):
            item = derived(text, operator.getitem, self, key)
            return item.pinned() if isinstance(item.value, (str, type(None))) else item
        if plain(key) not in self.value and Current.run and Current.run.forced:
            return Symbol(text, 1.0)  # a forced run's config lacks what goes with the other way
        value = self.value[plain(key)]
        return Symbol(text, value) if value is not None else optional(text, None)

    def get(self, key: Any, default: Any = None) -> Any:
        text = self.at(key)
        return with_default(text, self.value.get(plain(key), plain(default)), default)

    def keys(self) -> list[str]:
        return list(self)

    def values(self) -> list[Any]:
        return [self[key] for key in self]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self]

    def index(self, item: Any) -> Any:
        return called("index", lambda values, one: values.index(one), self, item)

    def copy(self) -> Symbol:
        return self


def _add_operator(name: str, sign: str, *, reflects: bool) -> None:
    function = getattr(operator, name)

    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, torch.Tensor) or isinstance(right, torch.Tensor):
            return NotImplemented
        if sign in "*+" and (isinstance(left, tuple) or isinstance(right, tuple)):
            sequences: list[Any] = [tuple(x) if isinstance(x, list) else x for x in (left, right)]
            return function(*(each.pinned() if is_symbol(each) else each for each in sequences))
        return derived(f"({spelled(left)} {sign} {spelled(right)})", function, left, right)

    setattr(Symbol, f"__{name}__", apply)
    if reflects:
        setattr(Symbol, f"__r{name}__", lambda right, left: apply(left, right))


for _name, _sign in (INFIX | ORDERS).items():
    _add_operator(_name, _sign, reflects=_name in INFIX)


def optional(text: str, value: Any, stand_in: Any = 64) -> Any:
    """`is None` cannot be seen, so the guard comes when the value is read."""
    if Symbol(f"none({text})", value is None):
        return None
    return Symbol(text, stand_in if value is None else value)


def with_default(text: str, value: Any, default: Any) -> Any:
    """dict.get and getattr, which need no guard unless None may come of them."""
    if default is None:
        return optional(text, value)
    text = f"get({text}, {bare(spelled(default))})"
    return optional(text, None) if value is None else Symbol(text, value)
