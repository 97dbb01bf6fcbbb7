"""Constructors. Each becomes a unit of the program, which ends with the module's members."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from dryfit.record import configs, loops, shadows, tensors
from dryfit.record.patching import replace, when_recording
from dryfit.record.paths import END, Rounds, Trace
from dryfit.record.scope import (
    Current,
    Scope,
    Unrecordable,
    bare,
    current,
    for_any_layer,
    untraced,
)
from dryfit.record.symbols import is_symbol, plain, spelled
from dryfit.record.tensors import Traced

CONTAINERS = (nn.Module, nn.ModuleList, nn.Sequential, nn.ModuleDict)
INLINE = "inline"  # the unit of a loss or an activation that a forward pass makes and drops
TRAITS: dict[str, Any] = {
    "checkpointed": GradientCheckpointingLayer,
    "linear": (nn.Linear, Conv1D),
    "embedding": nn.Embedding,
}
_get = object.__getattribute__


@dataclass
class Made:
    index: str = ""  # the token of its place in a list, or of an ancestor's
    loop: loops.Loop | None = None  # of its parent's constructor, if it was made in one
    at: int = 0
    round: Trace = field(default_factory=list)
    chosen_by: list[tuple[str, Any]] = field(default_factory=list)  # the decisions of that round
    unit: str = ""
    decided: list[tuple[str, Any]] = field(default_factory=list)
    is_finished: bool = False
    kind: int = 0  # alike for modules whose constructors went the same ways
    parent: Any = None
    name: Any = ""  # in a list that a loop made, the index by which it was last reached
    bias: Any = False  # of nn.Linear
    dtype: Any = None  # to which its parent cast it


def made(module: Any) -> Made:
    state = _get(module, "__dict__")
    if "_made" not in state:  # as a file was imported
        state["_made"] = Made(unit=INLINE)
    record: Made = state["_made"]
    return record


def locate(module: Any) -> str:
    if module is current().module:
        return "self"
    record = made(module)
    if record.parent is None:
        raise Unrecordable(f"a {type(module).__name__} is used by a module that does not hold it")
    is_named = type(record.name) is str and not record.name.isdigit()
    step = f".{record.name}" if is_named else f"[{bare(spelled(record.name)).strip(chr(34))}]"
    return locate(record.parent) + step


def inherit(decided: list[tuple[str, Any]]) -> None:
    for text, value in decided:
        current().decide(text, value, inherited=True)


def _attribute(module: Any, name: str) -> Any:
    """A module's attributes follow from the ways that its constructor went."""
    if Current.run is not None and name[0] != "_":
        scope, record = current(), made(module)
        if record.is_finished and module is not scope.module and id(module) not in scope.depends_on:
            scope.depends_on.add(id(module))
            inherit(record.decided)
        if name == "bias" and type(module) is nn.Linear and record.is_finished and not record.bias:
            return None
    return _get(module, name)


def _assign(module: Any, name: str, value: Any) -> None:
    if Current.run is not None and made(module).is_finished:
        is_parameter = tensors.is_traced(value) and isinstance(value, nn.Parameter)
        if is_parameter or issubclass(type(value), nn.Module):
            raise Unrecordable(f"{type(module).__name__}.{name} is replaced from outside")
    _real_assign(module, name, value)


_real_assign = nn.Module.__setattr__
_real_register = nn.Module.register_buffer


def _register_buffer(module: Any, name: str, tensor: Any, *args: Any, **kwargs: Any) -> None:
    if Current.run is not None and made(module).is_finished and current().constructs:
        current().added.append((current().trace, module, name, tensors.operand(tensor)))
        tensor.owner = module, name
    _real_register(module, name, tensor, *args, **kwargs)


def _add_late_buffers(scope: Scope, loops_run: list[Rounds]) -> None:
    """Those that a constructor gives to its children, which must be there first."""
    for trace, module, name, operand in scope.added:
        path = re.sub(r"\[\d+\]", "[j]", locate(module), count=1)
        rounds = next((x for x in loops_run if any(t is trace for t in x.traces)), None)
        if rounds is None:
            scope.trace.append(f'attach({locate(module)}, "{name}", {operand})')
            continue
        trace.insert(-1, f'attach({path}, "{name}", {operand})')
        if trace is rounds.traces[0]:
            scope.trace.append(rounds)


def _cast(module: Any, *args: Any, **kwargs: Any) -> Any:
    if not current().constructs:
        raise Unrecordable("a forward pass casts a module")
    dtypes = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)]
    made(module).dtype = next(iter(dtypes), made(module).dtype)
    return module


def described(value: Any) -> str:
    if configs.is_config(value):
        return configs.described(value)
    if is_symbol(value):
        return str(value.text)
    if issubclass(type(value), nn.Module):
        return made(value).unit
    return getattr(value, "__qualname__", None) or re.sub(" at 0x.*", "", repr(value))


def _children(module: Any) -> dict[str, Any]:
    children = module._modules.items()
    return {name: x for name, x in children if x is not None and made(x).unit != INLINE}


def _loop_of(module: Any) -> loops.Loop | None:
    """The one that made a list's elements."""
    first = next(iter(_children(module).values()), None)
    loop = None if first is None else made(first).loop
    return None if loop is made(module).loop else loop


def _member(parent: Any, name: str, module: Any, shown: str) -> Trace:
    record, render = made(module), current().render
    if record.parent is None:
        record.parent, record.name = parent, name
    elif module._parameters or module._modules:
        raise Unrecordable(f"a {type(module).__name__} is in the tree twice")
    cast = [] if record.dtype is None else [render(f"cast({spelled(record.dtype)})")]
    if type(module) is nn.Linear:
        sizes = (module.in_features, module.out_features, record.bias)
        return [render(f"linear {shown} {tensors.call_text('', sizes, {})}"), *cast]
    if type(module) not in CONTAINERS:
        return [f"module {shown} {record.unit}", *cast]
    members = [*_own_tensors(module), *_members(module), END]
    return [Rounds(f"holder {shown} {type(module).__name__}", [members]), *cast]


def _members(module: Any) -> Trace:
    scope, children = current(), _children(module)
    loop = _loop_of(module)
    for child in children.values():
        if (other := made(child).loop) not in (loop or made(module).loop, None) or (
            loop and not other
        ):
            raise scope.run.unroll((other or loop).rounds.count)  # type: ignore[union-attr]
    trace: Trace = []
    if loop is None:
        for name, child in children.items():
            trace += _member(module, name, child, name)
    else:
        rounds = [id(made(child).round) for child in children.values()]
        if (
            rounds != [id(each) for each in loop.rounds.traces]
            or not next(iter(children)).isdigit()
        ):
            raise scope.run.unroll(loop.rounds.count)
        scope.names[loop.token] = loop.variable
        for name, child in children.items():
            made(child).round[-1:-1] = _member(module, name, child, "*")
        loop.is_used = True
        trace.append(loop.rounds)
        _note_kinds(loop, list(children.values()))
    record = made(module)
    record.kind = hash(
        (record.unit, repr(record.decided), *(made(c).kind for c in children.values()))
    )
    return trace


def _note_kinds(loop: loops.Loop, elements: list[Any]) -> None:
    """Later runs make only the first two layers of each kind."""
    kinds: dict[Any, list[int]] = {}
    for record in map(made, elements):
        chosen = repr([value for _, value in record.chosen_by])
        kinds.setdefault((record.kind, chosen), []).append(record.at)
    first = range(min(loop.count.value, loops.FEWEST_ROUNDS))
    found = current().run.found.setdefault(loop.count.value, set(first))
    found.update(at for places in kinds.values() for at in places[:2])


def _own_tensors(module: Any) -> Iterator[str]:
    plain_ones = {name: value for name, value in vars(module).items() if tensors.is_traced(value)}
    for name, tensor in (module._parameters | module._buffers | plain_ones).items():
        if tensor is not None:
            kind = "parameter" if name in module._parameters else "buffer"
            yield f"{kind} {name} {tensors.operand(tensor)}"
            tensor.owner = module, name


def _ties(model: Any) -> Iterator[str]:
    """PreTrainedModel.tie_weights."""
    pairs = model._tied_weights_keys or {}
    if not all(
        re.fullmatch(r"[\w.]+(weight|bias)", name) for pair in pairs.items() for name in pair
    ):
        with untraced():
            state = vars(model.config)
            was, state["tie_word_embeddings"] = state.get("tie_word_embeddings", False), True
            pairs = model.get_expanded_tied_weights_keys()
            state["tie_word_embeddings"] = was
    tied = configs.attribute_or_default(model.config, "tie_word_embeddings", False) if pairs else ""
    for target, source in pairs.items():
        if re.search(r"\.\d+\.", target + source):
            raise Unrecordable(f"{target} is tied to another layer's")
        yield f"tie({bare(spelled(tied))}, self.{target}, self.{source})"


def _construct(initialise: Callable[..., None], module: Any, args: Any, kwargs: Any) -> None:
    outer, record, cls = current(), made(module), type(module)
    for owner in cls.__mro__:
        shadows.install(owner.__module__)
    words = [f"{path}={described(value)}" for path, value in tensors.leaves([args, kwargs])]
    text = f"{cls.__module__} {for_any_layer(' '.join(words))}"
    record.unit = f"{cls.__name__}:{outer.run.number(cls.__name__, text)}"
    scope = Scope(outer.run, record.unit, module=module, index=record.index)
    scope.names = {record.index: "i"} if record.index else {}
    scope.run.scopes.append(scope)
    initialise(module, *args, **kwargs)
    loops_run = [item for item in scope.trace if isinstance(item, Rounds)]
    scope.trace = [item for item in scope.trace if not isinstance(item, Rounds)]
    scope.trace += [*_own_tensors(module), *_members(module)]
    _add_late_buffers(scope, loops_run)
    for loop in scope.begun:
        if loop in scope.loops or not loop.is_used:
            raise scope.run.unroll(loop.rounds.count)
    for line in _ties(module) if isinstance(module, PreTrainedModel) else ():
        scope.emit(line)
    scope.trace.append(END)
    record.decided = scope.decided
    record.kind = hash((record.kind, repr([value for _, value in scope.decided])))
    scope.run.scopes.pop()
    scope.run.merge(scope)
    record.is_finished = True


def _linear(
    module: Any, in_features: Any, out_features: Any, bias: Any = True, **kwargs: Any
) -> None:
    """nn.Linear is one line of a program, with no guard on its bias."""
    nn.Module.__init__(module)
    vars(module).update(in_features=in_features, out_features=out_features)
    for name, sizes in (("weight", (out_features, in_features)), ("bias", (out_features,))):
        tensor = module._parameters[name] = Traced.of(sizes, torch.float32)
        tensor.owner = module, name
        tensor._is_param = True
    record = made(module)
    record.bias, record.dtype, record.is_finished = bias, kwargs.get("dtype"), True


def _traced_init(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def init(module: Any, *args: Any, **kwargs: Any) -> None:
        if Current.run is None or current().module is module or made(module).unit == INLINE:
            initialise(module, *args, **kwargs)
        elif type(module) is nn.Linear:
            _linear(module, *args, **kwargs)
        else:
            _construct(initialise, module, args, kwargs)

    return init


_wrapped: set[type] = set(CONTAINERS)


def _new(cls: type, *_: Any, **__: Any) -> Any:
    module: Any = object.__new__(cls)
    if Current.run is None:
        return module
    record = _get(module, "__dict__")["_made"] = Made()
    if cls not in _wrapped:
        _wrapped.add(cls)
        cls.__init__ = _traced_init(cls.__init__)  # type: ignore[misc]
    scope = current()
    if not scope.constructs:
        record.unit = INLINE
        return module
    record.index = scope.index
    if scope.loops:
        loop = record.loop = scope.loops[-1]
        record.index, record.at = loop.token, loop.at
        record.round, record.chosen_by = scope.trace, loop.decided
    return module


def _element(module: Any, at: Any) -> Any:
    found = [child for child in _children(module).values() if made(child).at == plain(at)]
    if not found:
        raise current().run.unroll(_loop_of(module).rounds.count)  # type: ignore[union-attr]
    record, scope = made(found[0]), current()
    record.name = at
    scope.names[record.index] = scope.render(spelled(at))
    inherit(record.chosen_by)
    return found[0]


def _patch_list(cls: Any) -> None:
    real_iter, real_item = cls.__iter__, cls.__getitem__

    def loop_of(module: Any) -> loops.Loop | None:
        return _loop_of(module) if Current.run is not None else None

    def length(module: Any) -> Any:
        loop = loop_of(module)
        return loop.count if loop else len(module)

    def iterate(module: Any) -> Any:
        if (loop := loop_of(module)) is None:
            return real_iter(module)
        if loop.rounds.count in current().run.unrolled_in_forward and not current().constructs:
            return (_element(module, at) for at in range(loop.count))
        if not loops.stays_a_loop(loop.count):
            raise current().run.unroll(loop.rounds.count)
        present = [made(child).at for child in _children(module).values()]
        wanted = current().run.rounds.get(loop.count.value, present)
        indices = [at for at in present if at in wanted]
        return loops.Sequence(loop.count, functools.partial(_element, module), indices)

    def item(module: Any, at: Any) -> Any:
        loop = loop_of(module)
        if not isinstance(at, slice):
            return _element(module, at) if loop else real_item(module, at)
        if loop is None:
            return list(real_iter(module))[at]
        is_prefix = at.start is None and at.step is None and is_symbol(at.stop)
        if is_prefix and (at.stop.text == loop.count.text or at.stop >= loop.count):
            return module
        raise current().run.unroll(loop.rounds.count)

    cls.__iter__, cls.__getitem__, cls.symbolic_length = iterate, item, length


def traits(module: Any) -> list[str]:
    found = [name for name, kind in TRAITS.items() if isinstance(module, kind)]
    is_transposed = isinstance(module, Conv1D) or vars(module).get("is_transposed")
    return found + ["transposed"] * bool(is_transposed)


def install() -> None:
    replace(nn.Module, __new__=staticmethod(_new), register_buffer=_register_buffer)
    replace(nn.Module, __getattribute__=_attribute, __setattr__=_assign)
    when_recording(nn.Module, "to", _cast)
    when_recording(nn.Module, "float", lambda module: _cast(module, torch.float32))
    Traced.locate = locate
    for cls in (nn.ModuleList, nn.Sequential):
        _patch_list(cls)
    for cls in vars(nn).values():
        for name in ("reset_parameters", "_reset_parameters"):
            if isinstance(cls, type) and name in vars(cls):
                setattr(cls, name, lambda _: None)
