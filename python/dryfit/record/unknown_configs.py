"""Stand-ins for any config.json, on which a config class's own code runs with no values."""

from __future__ import annotations

import dis
import inspect
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from transformers import PreTrainedConfig

from dryfit.record import configs, paths, shadows
from dryfit.record.scope import Unrecordable, bare, current, new_token
from dryfit.record.symbols import UNKNOWN, Items, Symbol, called, is_symbol, spelled

BASE, ROPE = "base()", "rope()"  # where a class calls its parent
KINDS = {dict: "is_dict", list: "is_list", tuple: "is_list", str: "is_text", int: "is_integer"}
KINDS |= {float: "is_float", bool: "is_bool", Sequence: "is_list", Mapping: "is_dict"}


def _truth(text: str) -> bool:
    return bool(Key(text, UNKNOWN))


def _read(path: str) -> Key:
    """Its token is dropped when the key is assigned, so that an older value cannot be used."""
    token = new_token("c")
    current().names[token] = path
    return Key(token, UNKNOWN)


def _or_none(value: Key) -> Any:
    return None if _truth(f"none({value.text})") else value


def _take_out(rounds: paths.Rounds) -> bool:
    """If only decisions follow it. A loop belongs after them, where its list is used."""
    trace = current().trace
    steps = [at for at, step in enumerate(trace) if not isinstance(step, paths.Decision)]
    return bool(steps) and trace[steps[-1]] is rounds and bool(trace.pop(steps[-1]))


def assign(path: str, value: Any) -> None:
    scope = current()
    path = scope.render(path)
    if not path.startswith("."):
        raise Unrecordable(f"{path} is changed, and is no key")
    loop = next(
        (each for each in scope.begun if not each.is_used and each not in scope.loops), None
    )
    if loop is not None and is_symbol(value) and bare(scope.render(value.text)) == path:
        loop.is_used = True  # it made a default, which is not needed
        _take_out(loop.rounds)
    if loop is not None and type(value) in (list, tuple, dict) and len(value) <= 1:
        loop.is_used = True
        # A dict by layer becomes a list, with None for the layers that it lacks.
        items = [*value.values(), None][:1] if isinstance(value, dict) else value
        scope.names[loop.token] = loop.variable
        lines = [scope.render(f"collect({bare(spelled(item))})") for item in items]
        del scope.names[loop.token]
        loop.rounds.traces[0][-1:-1] = lines
        if _take_out(loop.rounds):
            scope.trace.append(loop.rounds)
        line = "collected()"
    else:
        line = bare(scope.render(spelled(value)))
    if line != path:
        scope.emit(f"{path} = {line}")
        for token in [token for token, name in scope.names.items() if name == path]:
            del scope.names[token]
        scope.known = {key: known for key, known in scope.known.items() if path not in key[0]}
        if not is_symbol(value):
            scope.known[f"none({path})", True] = value is None
    for each in scope.loops:
        each.is_used = True


class Key(Items):
    """A value of any config.json."""

    __slots__ = ()

    def pinned(self) -> Any:
        """Only a text can be guessed at: it is one of those in the code."""
        return current().decide(self.text, "")

    def __hash__(self) -> int:
        frame = sys._getframe(1)
        if frame.f_code.co_code[frame.f_lasti] == dis.opmap["MAP_ADD"]:
            return id(self)
        codes = (frame.f_code, frame.f_back.f_code if frame.f_back else frame.f_code)
        tables = [frame.f_locals.get(name, frame.f_globals.get(name)) for name in _names(codes[0])]
        texts = [key for table in tables if type(table) is dict for key in table]
        texts += [each for code in codes for each in _constants(code.co_consts)]
        scope = current()
        scope.run.options[scope.render(self.text)] = {
            spelled(text): text for text in texts if type(text) is str and len(text) < 40
        }
        self.value = self.pinned()
        return hash(self.value)

    def __eq__(self, other: Any) -> Any:
        if self.value is not UNKNOWN:
            return self.value == other
        return Key(f"({self.text} == {spelled(other)})", UNKNOWN)

    def __format__(self, spec: str) -> str:
        return "?"

    def __contains__(self, item: Any) -> bool:
        return bool(called("contains", len, self, item))

    def __setitem__(self, key: Any, value: Any) -> None:
        assign(self.at(key), value)

    def get(self, key: Any, default: Any = None) -> Any:
        if default is None:
            return _or_none(self[key])
        return Key(f"get({self.at(key)}, {bare(spelled(default))})", UNKNOWN)

    pop = get

    def setdefault(self, key: Any, default: Any) -> Any:
        assign(self.at(key), Key(f"get({self.at(key)}, {bare(spelled(default))})", UNKNOWN))
        return self[key]

    def update(self, other: Any) -> None:
        assign(self.text, called("merged", len, self, other))

    def append(self, item: Any) -> None:
        path = current().render(self.text)
        current().emit(f"{path} = {path} + {spelled([item])}")
        for each in current().loops:
            each.is_used = True

    def keys(self) -> Any:
        raise Unrecordable(f"all of {self.text} is read")

    values = items = keys

    def lower(self) -> Any:
        return called("lower", len, self)

    def split(self, separator: str) -> Any:
        return called("split", len, self, separator)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _or_none(self[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Symbol.__slots__:
            object.__setattr__(self, name, value)
        else:
            self[name] = value


def _names(code: types.CodeType) -> list[str]:
    return [*code.co_names, *code.co_freevars, *code.co_varnames]


def _constants(values: Any) -> Iterator[Any]:
    for each in values:
        yield from _constants(each) if isinstance(each, (tuple, frozenset)) else [each]


class Keywords:
    """The keys of config.json that are not fields."""

    def __init__(self, cls: type) -> None:
        self.fields = configs.field_types(cls)

    def __contains__(self, key: str) -> bool:
        return key not in self.fields and _truth(f"has(.{key})")

    def __getitem__(self, key: str) -> Any:
        return _read(f".{key}")

    def __setitem__(self, key: str, value: Any) -> None:
        assign(f".{key}", value)

    def keys(self) -> list[str]:
        return []

    def get(self, key: str, default: Any = None) -> Any:
        if key in self.fields:
            return default
        if default is None:
            return _or_none(self[key])
        return Key(f"get({self[key].text}, {bare(spelled(default))})", UNKNOWN)

    def pop(self, key: str, *default: Any) -> Any:
        return self.get(key, *default) if default else Key(f".{key}", UNKNOWN)

    def setdefault(self, key: str, default: Any) -> None:
        if key not in self.fields:
            self[key] = Key(f"get(.{key}, {bare(spelled(default))})", UNKNOWN)


class Config:
    """`self`."""

    def __init__(self, cls: type) -> None:
        vars(self)["_cls"] = cls

    def __getattr__(self, name: str) -> Any:
        cls = self._cls
        name = cls.attribute_map.get(name, "rope_parameters" if name == "rope_scaling" else name)
        annotation = configs.field_types(cls).get(name)
        if name == "standardize_rope_params":
            return lambda: current().emit("standardize_rope()")
        if name.lstrip("_").startswith("validate"):
            return lambda *_, **__: None
        if annotation is None and hasattr(cls, name):
            found = inspect.getattr_static(cls, name)
            if isinstance(found, property):
                return shadowed(found.fget)(self)
            if isinstance(found, staticmethod):
                return shadowed(found.__func__)
            return (
                shadowed(found).__get__(self) if inspect.isfunction(found) else getattr(cls, name)
            )
        if annotation is None and not _truth(f"has(.{name})"):
            raise AttributeError(name)
        value = _read(f".{name}")
        return _or_none(value) if annotation is None or "None" in annotation else value

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._cls.attribute_map.get(name, name)
        found = inspect.getattr_static(self._cls, name, None)
        if isinstance(found, property) and name not in ("num_labels", "per_layer_config"):
            shadowed(found.fset)(self, value)
        elif not name.startswith("ignore_keys"):
            assign(f".{name}", value)


class Parent:
    """super(), whose functions are traced in their turn."""

    def __post_init__(self, **kwargs: Any) -> None:
        for name, value in kwargs.items():
            if not name.startswith("ignore_keys"):
                assign(f".{name}", value)
        current().emit(BASE)

    def convert_rope_params_to_dict(self, **_: Any) -> None:
        current().emit(ROPE)


def _is_instance(value: Any, kinds: Any) -> bool:
    if not is_symbol(value):
        return isinstance(value, kinds)
    kinds = getattr(kinds, "__args__", kinds if isinstance(kinds, tuple) else (kinds,))
    kinds = [getattr(kind, "shadowed", kind) for kind in kinds]
    # A file holds no config objects. A kind that is not listed fails the trace.
    tests = [KINDS[kind] for kind in kinds if not issubclass(kind, PreTrainedConfig)]
    return any(_truth(f"{test}({value.text})") for test in dict.fromkeys(tests))


def _is_exactly(value: Any, truth: bool) -> bool:
    if not is_symbol(value):
        return value is truth
    return _truth(f"is_bool({value.text})") and _truth(value.text) == truth


def _attribute(owner: Any, name: str, *default: Any) -> Any:
    return owner.get(name, *default) if is_symbol(owner) else getattr(owner, name, *default)


def _has(owner: Any, name: str) -> bool:
    return _truth(f"has({owner.at(name)})") if is_symbol(owner) else hasattr(owner, name)


def globals_for(function: Any) -> dict[str, Any]:
    own = {"isinstance": _is_instance, "getattr": _attribute, "hasattr": _has, "super": Parent}
    own["is_exactly"] = _is_exactly
    own["remap_legacy_layer_types"] = lambda values: called("renamed_layers", len, values)
    found: dict[str, Any] = function.__globals__
    return found | shadows.shadowing(found, shadows.FOR_CONFIGS) | own


def shadowed(function: Any) -> Any:
    return types.FunctionType(
        function.__code__, globals_for(function), None, function.__defaults__, function.__closure__
    )
