"""Tensors that have only a shape, and write what is done with them into the trace."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections import UserDict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from dryfit.record.modes import sync_modes
from dryfit.record.scope import Again, Current, Unrecordable, bare, current, untraced
from dryfit.record.symbols import Symbol, is_symbol, plain, spelled

CUDA = torch.device("cuda")
CONSTANTS = {
    "device": CUDA,
    "is_cuda": True,
    "is_meta": False,
    "is_cpu": False,
    "is_nested": False,
    "is_sparse": False,
    "layout": torch.strided,
    "grad_fn": None,
    "grad": None,
}
PROPERTIES = {"T", "mT", "data", "real", "imag"}
OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
UNREFLECTED = ["eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "getitem", "setitem"]
NEED_VALUES = ["item", "tolist", "numpy", "__int__", "__float__", "__index__", "__contains__"]
IGNORED_KEYWORDS = {"device", "non_blocking", "pin_memory", "layout", "generator", "_stacklevel"}
IGNORED_IF_FALSE = {"requires_grad", "inplace"}
# Other operators do the same whatever a config's float is. So do these, where 2 may be 2.0.
ANY_FLOAT = 0.5
READ_FLOATS = {"dropout", "pow", "ipow", "interpolate", "scaled_dot_product_attention", "arange"}
FLOAT_FACTORIES = {"empty", "zeros", "ones", "rand", "randn", "eye", "linspace"}
MOST_OPERATORS = 40_000  # in a run; 80 layers with a tower have a quarter of that

_SCALES = re.compile("[ri]?(add|sub|mul|truediv|div)_?|rpow|clamp_?")
_numbers = itertools.count()
_results: dict[Any, Any] = {}
_meta = functools.partial(torch.empty, device="meta")
_blank = _meta(0)
_get = object.__getattribute__


class Size(tuple[Any, ...]):
    def __getitem__(self, at: Any) -> Any:
        part = super().__getitem__(at)
        return Size(part) if isinstance(at, slice) else part

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other))

    def numel(self) -> Any:
        return functools.reduce(operator.mul, self) if self else 1


class Traced(torch.Tensor):
    number: int
    sizes: tuple[int, ...]
    kind: torch.dtype  # fp32 stands for every floating type
    origin: str  # the operator that made it
    owner: tuple[Any, str] | None  # the module that has it under that name
    trains: bool
    rounds: Any  # where it stands for all that a loop put into a list, their count
    measured: dict[tuple[int, str], list[str]]
    locate: Callable[[Any], str]  # modules.py has it

    @staticmethod
    def of(sizes: Any, kind: torch.dtype, origin: str = "") -> Traced:
        made = torch.Tensor._make_subclass(Traced, _blank)
        _get(made, "__dict__").update(
            number=next(_numbers),
            sizes=tuple(plain(sizes)),
            kind=torch.float32 if kind.is_floating_point else kind,
            origin=origin,
            owner=None,
            trains=False,
            rounds=None,
            measured={},
        )
        return made

    @classmethod
    def __torch_function__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """For a function that a file bound before install() replaced it."""
        name = getattr(func, "__name__", str(func))
        real: Any = getattr(getattr(torch.nn.functional, name, None), "__wrapped__", None)
        if real is not func:
            raise Unrecordable(f"{name} is not one of torch's functions")
        return apply(name, func, args, kwargs or {})

    def __del__(self) -> None:
        for scope in Current.run.scopes if Current.run else ():
            if not scope.constructs and self.number in scope.registers:
                scope.dropped.append(self.number)

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN or name.startswith("_") or name in _get(self, "__dict__"):
            return _get(self, name)
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name in PROPERTIES:
            return apply(name, operator.attrgetter(name), (self,), {})
        return method_named(name).__get__(self)

    def __setattr__(self, name: str, value: Any) -> None:
        _get(self, "__dict__")["trains" if name == "requires_grad" else name] = value

    def measure(self, what: str, values: tuple[Any, ...]) -> list[Symbol]:
        """Reads sizes or the like into registers, while the tensor is there."""
        scope = current()
        tokens = self.measured.get((id(scope), what))
        if tokens is None or not all(token in scope.names for token in tokens):
            source = operand(self)
            self.measured[id(scope), what] = tokens = [scope.new_scalar() for _ in values]
            if tokens:
                scope.emit(f"{' '.join(tokens)} = {what}({source})")
        return list(map(Symbol, tokens, values))

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return Size(self.measure("shape", self.sizes))

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        if not (self.kind.is_floating_point or self.origin.endswith("_mask")):
            return self.kind
        if current().constructs and self.number not in current().registers:
            return Symbol("job.dtype", self.kind)
        return self.measure("dtype", (self.kind,))[0]

    @property
    def requires_grad(self) -> Any:  # type: ignore[override]
        return self.trains if current().constructs else self.measure("requires_grad", (True,))[0]

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.sizes)

    def dim(self) -> int:
        return len(self.sizes)

    ndimension = dim

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return self.shape.numel()

    def is_contiguous(self, *_: Any, **__: Any) -> bool:
        """Code that asks calls contiguous() if it is not, which does nothing if it is."""
        return False

    def is_floating_point(self) -> bool:
        return self.kind.is_floating_point

    def is_complex(self) -> bool:
        return self.kind.is_complex

    def requires_grad_(self, requires_grad: bool = True) -> Traced:
        if not current().constructs:
            raise Unrecordable("a forward pass changes requires_grad")
        self.trains = requires_grad
        return self

    def to(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(each for each in args if not isinstance(each, (str, torch.device, type(None))))
        kwargs = {k: v for k, v in kwargs.items() if k not in IGNORED_KEYWORDS and v is not None}
        return apply("to", torch.Tensor.to, (self, *args), kwargs) if args or kwargs else self

    def __bool__(self) -> bool:
        if self.origin == "chance":
            return False  # no layer is dropped, which needs the most
        raise Unrecordable("the code branches on a tensor's values")

    def __len__(self) -> int:
        return int(self.shape[0])

    def symbolic_length(self) -> Any:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        len(self)
        return iter(self.unbind(0))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Traced{self.sizes}"

    def __format__(self, _spec: str) -> str:
        return repr(self)


_OWN = {name for name in vars(Traced) if not name.startswith("_")}


@functools.cache
def method_named(name: str) -> Any:
    real = getattr(torch.Tensor, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        if name in NEED_VALUES:
            raise Unrecordable(f"the code reads a tensor's values with {name}")
        if name in ("__getitem__", "__setitem__") and type(args[1]) is list:
            args = args[0], (args[1],), *args[2:]  # a program writes a tuple as a list
        shown = "and" if name == "__rand__" else name.strip("_") if name[0] == "_" else name
        return apply(shown, real, args, kwargs)

    return method


for _name in [*UNREFLECTED, *(f"{way}{name}" for name in OPERATORS for way in ("", "r", "i"))]:
    if hasattr(torch.Tensor, f"__{_name}__"):
        setattr(Traced, f"__{_name}__", method_named(f"__{_name}__"))
for _name in NEED_VALUES:
    if _name.startswith("__"):
        setattr(Traced, _name, method_named(_name))


def define(name: str, function: Callable[..., Any]) -> None:
    """A method that is not simply an operator."""
    setattr(Traced, name, function)
    _OWN.add(name)


def is_traced(value: Any) -> bool:
    return type(value) is Traced


def is_gathered(value: Any) -> bool:
    """Whether it is a list to which each round of a loop added a tensor."""
    is_single = type(value) is list and len(value) == 1 and is_traced(value[0])
    return is_single and value[0].rounds is not None


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """What containers hold, with the keys that lead there. An empty container is a leaf."""
    kind = type(value)
    if issubclass(kind, (dict, UserDict, list, tuple)) and len(value) > 0:
        pairs = enumerate(value) if issubclass(kind, (list, tuple)) else value.items()
        for key, part in pairs:
            yield from leaves(part, f"{path}.{plain(key)}" if path else str(plain(key)))
    else:
        yield path, value


def operand(tensor: Traced) -> str:
    scope = current()
    if names := scope.registers.get(tensor.number):
        return names[0]
    if tensor.owner is None or scope.constructs:
        raise Unrecordable("a tensor reaches a module other than as an argument or a parameter")
    return f"{Traced.locate(tensor.owner[0])}.{tensor.owner[1]}"


def argument(value: Any, *, reads_floats: bool = True) -> str:
    if is_traced(value):
        return operand(value)
    if is_gathered(value):
        return operand(value[0])
    if is_symbol(value) and isinstance(value, float) and not reads_floats:
        return str(ANY_FLOAT)
    if isinstance(value, torch.memory_format):
        return spelled(str(value).removeprefix("torch."))
    return spelled(value, functools.partial(argument, reads_floats=reads_floats))


def call_text(name: str, args: Any, kwargs: dict[str, Any], *, reads_floats: bool = True) -> str:
    words = [bare(argument(each, reads_floats=reads_floats)) for each in args]
    words += [f"{k}={bare(argument(v, reads_floats=reads_floats))}" for k, v in kwargs.items()]
    return f"{name}({', '.join(words)})"


def _stand_ins(value: Any, tensor: Callable[[Traced], Any]) -> Any:
    if is_traced(value):
        return tensor(value)
    if is_gathered(value):
        return [tensor(value[0])] * plain(value[0].rounds)
    if is_symbol(value) or isinstance(value, slice):
        return plain(value)
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_stand_ins(v, tensor) for v in value)
    return value


def _on_meta(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of the call on meta tensors."""
    given = [args, list(kwargs.items())]
    key = name, function, repr(_stand_ins(given, lambda each: (each.sizes, each.kind)))
    if key not in _results:
        args, pairs = _stand_ins(given, lambda each: _meta(each.sizes, dtype=each.kind))
        with untraced(), torch.device("meta"):
            _results[key] = function(*args, **dict(pairs))
    return _results[key]


def assign(line: str, results: list[Traced]) -> None:
    scope = current()
    scope.flush()
    targets = " ".join(scope.new_register(each.number) for each in results)
    scope.emit(f"{targets} = {line}" if targets else line)


def _note_masks(args: Any, kwargs: dict[str, Any]) -> None:
    """A mask is a tensor or None by the job. Only if an operator reads one are both recorded."""
    run = current().run
    for _, each in leaves([args, kwargs]):
        if is_traced(each) and each.origin.endswith("_mask") and each.origin not in run.read_masks:
            run.read_masks.add(each.origin)
            raise Again


def apply(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    scope = current()
    scope.run.operators += 1
    if scope.run.operators > MOST_OPERATORS:
        raise Unrecordable(f"a pass has more than {MOST_OPERATORS:,} operators")
    args = tuple(
        getattr(each, "shadowed", each) if isinstance(each, type) else each for each in args
    )
    kwargs = {
        key: value
        for key, value in kwargs.items()
        if key not in IGNORED_KEYWORDS and value is not None
        if key not in IGNORED_IF_FALSE or value
    }
    if isinstance(kwargs.get("dtype"), type):  # Python's own int, float or bool
        kind = getattr(kwargs["dtype"], "shadowed", kwargs["dtype"])
        kwargs["dtype"] = {int: torch.int64, float: torch.float64, bool: torch.bool}[kind]
    in_place = name.endswith("_") or name == "setitem" or (name[1:] in OPERATORS and name[0] == "i")
    if scope.constructs and in_place:
        return args[0]
    if scope.constructs and name in FLOAT_FACTORIES:
        kwargs.setdefault("dtype", Symbol("job.dtype", torch.float32))
    if scope.constructs and name in ("detach", "data") and args[0].number not in scope.registers:
        return args[0]

    result = _on_meta(name, function, args, kwargs)
    if isinstance(result, (bool, torch.dtype)):
        raise Unrecordable(f"the code branches on {name}")
    _note_masks(args, kwargs)
    sync_modes(scope)
    if _SCALES.fullmatch(name) and is_traced(args[0]) and args[0].is_floating_point():
        args = tuple(ANY_FLOAT if is_symbol(x) or type(x) is float else x for x in args)
    line = call_text(name, args, kwargs, reads_floats=name in READ_FLOATS)
    if in_place:
        scope.emit(line)
        return None if name == "setitem" else args[0]
    if isinstance(result, torch.Tensor):
        is_chance = name == "rand" or (bool(args) and getattr(args[0], "origin", "") == "chance")
        made = Traced.of(result.shape, result.dtype, "chance" if is_chance else name)
        assign(line, [made])
        return made
    if not isinstance(result, (tuple, list)):
        raise Unrecordable(f"{name} returns no tensor")
    parts = [Traced.of(each.shape, each.dtype, name) for each in result]
    assign(f"*{line}", parts)
    return type(result)(parts)
