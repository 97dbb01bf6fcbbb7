"""What a config class makes of a config.json: its defaults, and its __post_init__.

That code is traced with no values, down each way that it can go. Statements that share no variable
are traced apart, or their ways would multiply.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import dis
import inspect
import re
import sys
import textwrap
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from transformers import PreTrainedConfig

from dryfit.record import configs, paths, shadows
from dryfit.record.scope import Again, Current, Run, Scope, Unrecordable, bare, current, new_token
from dryfit.record.symbols import UNKNOWN, Items, Symbol, called, is_symbol, spelled

MOST_WAYS = 200
ASSIGNED = re.compile(r"self\.([a-z]\w*) = ")
BASE, ROPE = "base()", "rope()"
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


def _assign(path: str, value: Any) -> None:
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
        _assign(self.at(key), value)

    def get(self, key: Any, default: Any = None) -> Any:
        if default is None:
            return _or_none(self[key])
        return Key(f"get({self.at(key)}, {bare(spelled(default))})", UNKNOWN)

    pop = get

    def setdefault(self, key: Any, default: Any) -> Any:
        _assign(self.at(key), Key(f"get({self.at(key)}, {bare(spelled(default))})", UNKNOWN))
        return self[key]

    def update(self, other: Any) -> None:
        _assign(self.text, called("merged", len, self, other))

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
        _assign(f".{key}", value)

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
                return _shadowed(found.fget)(self)
            if isinstance(found, staticmethod):
                return _shadowed(found.__func__)
            return (
                _shadowed(found).__get__(self) if inspect.isfunction(found) else getattr(cls, name)
            )
        if annotation is None and not _truth(f"has(.{name})"):
            raise AttributeError(name)
        value = _read(f".{name}")
        return _or_none(value) if annotation is None or "None" in annotation else value

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._cls.attribute_map.get(name, name)
        found = inspect.getattr_static(self._cls, name, None)
        if isinstance(found, property) and name not in ("num_labels", "per_layer_config"):
            _shadowed(found.fset)(self, value)
        elif not name.startswith("ignore_keys"):
            _assign(f".{name}", value)


class Parent:
    """super(), whose functions are traced in their turn."""

    def __post_init__(self, **kwargs: Any) -> None:
        for name, value in kwargs.items():
            if not name.startswith("ignore_keys"):
                _assign(f".{name}", value)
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


def _attribute(owner: Any, name: str, *default: Any) -> Any:
    return owner.get(name, *default) if is_symbol(owner) else getattr(owner, name, *default)


def _has(owner: Any, name: str) -> bool:
    return _truth(f"has({owner.at(name)})") if is_symbol(owner) else hasattr(owner, name)


def _globals(function: Any) -> dict[str, Any]:
    own = {"isinstance": _is_instance, "getattr": _attribute, "hasattr": _has, "super": Parent}
    own["remap_legacy_layer_types"] = lambda values: called("renamed_layers", len, values)
    found: dict[str, Any] = function.__globals__
    return found | shadows.shadowing(found, shadows.FOR_CONFIGS) | own


def _shadowed(function: Any) -> Any:
    return types.FunctionType(
        function.__code__, _globals(function), None, function.__defaults__, function.__closure__
    )


class _AllKeywords(ast.NodeTransformer):
    """`{key: kwargs[key] for key in names if key in kwargs}` needs no guards: a program's dict
    leaves out the keys that are missing."""

    def visit_DictComp(self, node: ast.DictComp) -> ast.DictComp:
        for each in node.generators:
            each.ifs = [test for test in each.ifs if not ast.unparse(test).endswith(" in kwargs")]
        return node


def _variables(statements: list[ast.stmt], use: type) -> set[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    local = {id(name) for n in nodes if isinstance(n, ast.comprehension) for name in ast.walk(n)}
    names = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use))
    return {name.id for name in names if use is ast.Load or id(name) not in local} - {"kwargs"}


def _parts(function: Any) -> Iterator[tuple[Callable[..., Any], str]]:
    """The function and its source, cut wherever no variable and no `return` reaches across."""
    tree = _AllKeywords().visit(ast.parse(textwrap.dedent(inspect.getsource(function))))
    definition = tree.body[0]
    body, start = definition.body, 0
    given = inspect.signature(function).parameters.values()
    defaults = {each.name: each.default for each in given if each.default is not each.empty}
    definition.decorator_list, definition.returns = [], None
    definition.args = ast.parse("lambda self, kwargs: 0").body[0].value.args  # type: ignore
    for end in range(1, len(body) + 1):
        part, rest = body[start:end], body[end:]
        returns = any(isinstance(node, ast.Return) for each in part for node in ast.walk(each))
        if not rest or not (returns or _variables(part, ast.Store) & _variables(rest, ast.Load)):
            definition.body, start = part, end
            namespace = _globals(function) | defaults
            exec(compile(tree, function.__code__.co_filename, "exec"), namespace)
            yield namespace[definition.name], "\n".join(map(ast.unparse, part))


def _every_way(cls: type, part: Callable[..., Any]) -> paths.Statements:
    merged: paths.Path = []
    waiting: list[dict[Hashable, Any]] = [{}]
    options: dict[Hashable, dict[str, Any]] = {}
    for forced in waiting:
        scope = _Ordered(Run(forced, print, lambda *_: 0, options, set(), {}), "")
        scope.run.scopes.append(scope)
        Current.run = scope.run
        with contextlib.suppress(Exception, Again):
            part(Config(cls), Keywords(cls))
            if not scope.loops and all(loop.is_used for loop in scope.begun):
                paths.merge(merged, [*scope.trace, paths.END], lambda _: None)
        Current.run = None
        for at, (subject, taken) in list(enumerate(scope.taken))[len(forced) :]:
            others = [True] if taken is False else options.get(subject, {}).values()
            before = {place: value for place, (_, value) in enumerate(scope.taken[:at])}
            waiting += [before | {at: other} for other in others if len(waiting) < MOST_WAYS]
    return paths.Printer().statements(merged) if merged else [paths.REFUSE]


@dataclasses.dataclass
class _Ordered(Scope):
    """Decisions are forced by their number, since a key may change between two of them."""

    taken: list[tuple[str, Any]] = dataclasses.field(default_factory=list)

    def decide(self, text: str, value: Any, *, inherited: bool = False) -> Any:
        subject = bare(self.render(text))
        if (known := (subject, isinstance(value, bool))) not in self.known:
            self.known[known] = value = self.run.forced.get(len(self.taken), value)
            self.taken.append((subject, value))
            if value == "":
                raise Unrecordable(f"{subject} has no value")
            self.trace.append(paths.Decision(subject, spelled(value)))
        return self.known[known]


def _lines(cls: type, part: Callable[..., Any], source: str) -> paths.Statements:
    """A part that cannot be traced is not needed where the file has what it would set."""
    lines = _every_way(cls, part)
    keys = sorted(set(ASSIGNED.findall(source)))
    if lines == [paths.REFUSE] and keys and set(keys) <= set(_open_keys(cls)):
        return [f"guard has(.{key}) is True" for key in keys]
    return lines


def _traced(cls: type, name: str, call: str, base: paths.Statements) -> paths.Statements:
    """A method of the class, with those of its parents put in where it calls them."""
    statements = base
    for owner in reversed(cls.__mro__):
        if name in vars(owner) and owner not in PreTrainedConfig.__mro__:
            lines = [line for each in _parts(vars(owner)[name]) for line in _lines(cls, *each)]
            statements = [_replaced(statement, call, statements) for statement in lines]
    return statements


def _replaced(statement: str, call: str, by: paths.Statements) -> str:
    inner = "\n".join(by)
    return "\n".join(
        textwrap.indent(inner, line.removesuffix(call)) if line.strip() == call else line
        for line in statement.splitlines()
    )


def _literal(value: Any) -> str | None:
    with contextlib.suppress(Unrecordable):
        return spelled(value)
    return None


def _defaults(cls: type) -> str:
    values = {
        each.name: each.default_factory() if callable(each.default_factory) else each.default
        for each in dataclasses.fields(cls)
    }
    if (rope_type := getattr(cls, "default_rope_type", "default")) != "default":
        values["default_rope_type"] = rope_type
    kept = {name: value for name, value in values.items() if value is not None and _literal(value)}
    return f"defaults({spelled(kept | {'model_type': cls.model_type})})"  # type: ignore


def _sub_configs(cls: Any, seen: dict[str, set[type]]) -> paths.Statements:
    """PreTrainedConfig.__post_init__ and SubConfigSpec.create_subconfig."""
    statements = []
    for name, spec in cls.sub_configs_defaults.items():
        arms = [
            f"is {spelled(each.model_type)}:\n part(.{name}, {spelled(each.__name__)})"  # type: ignore
            for each in sorted(seen.get(name, ()), key=str)
        ]
        if issubclass(spec.config_class, PreTrainedConfig):
            made = f"part(.{name}, {spelled(spec.config_class.__name__)})"
        else:
            kind = f"get(.{name}.model_type, {spelled(spec.model_type)})"
            made = f"when {kind}:{paths.indented(arms)}" if arms else paths.REFUSE
        if spec.optional:
            arms = ["is True:", f"is False:{paths.indented([made])}"]
            statements.append(f"when none(.{name}):{paths.indented(arms)}")
            continue
        usual = _literal(spec.init_kwargs or {})
        filled = f".{name} = {usual}" if usual else paths.REFUSE
        arms = ["is False:", f"is True:\n {filled}"]
        statements += [f"when none(.{name}):{paths.indented(arms)}", made]
    return statements


def properties(cls: type) -> dict[str, paths.Statements]:
    """Those that can be worked out once, with the config."""
    found = {"num_labels": []}  # type: dict[str, paths.Statements]
    for name, member in inspect.getmembers(cls, lambda each: isinstance(each, property)):
        if not hasattr(PreTrainedConfig, name) and name != "kv_sharing_modes":
            read = _shadowed(member.fget)
            way = _every_way(cls, lambda config, _, n=name, f=read: _assign(f".{n}", f(config)))
            if way != [paths.REFUSE]:
                found[name] = [f"try:{paths.indented(way)}"]
    return found


def _open_keys(cls: type) -> list[str]:
    """Those that __post_init__ sets though they are no fields, so that a file's value wins."""
    methods = [vars(owner).get("__post_init__") for owner in cls.__mro__]
    own = [each for each in methods if each and each is not PreTrainedConfig.__post_init__]
    source = "".join(inspect.getsource(each).partition("super().__post")[0] for each in own)
    names = set(ASSIGNED.findall(source)) - configs.field_types(cls).keys()
    taken = re.findall(r'kwargs(?:\.pop\(|\[)\s*"(\w+)"', source)
    return sorted(name for name in names - set(taken) if not hasattr(cls, name))


def section(cls: Any, parts: dict[str, set[type]]) -> str:
    """`parts` has the classes that were seen for each sub-config."""
    rope: paths.Statements = []
    if hasattr(cls, "rope_parameters") or "rope_parameters" in configs.field_types(cls):
        usual = {"partial_rotary_factor": getattr(cls, "partial_rotary_factor", None)}
        usual["rope_theta"] = getattr(cls, "rope_theta", cls.default_theta)
        rope = [
            f"rope({spelled({key: x for key, x in usual.items() if isinstance(x, (int, float))})})"
        ]
        rope = _traced(cls, "convert_rope_params_to_dict", ROPE, rope)
    # Where a field is an alias, the key that it stands for is set later, and wins.
    fields = configs.field_types(cls)
    late = {key: x for x, key in cls.attribute_map.items() if x in fields and key not in fields}
    aliases = {alias: key for alias, key in cls.attribute_map.items() if key not in late} | late
    aliases |= {alias: late[key] for alias, key in cls.attribute_map.items() if key in late}
    aliases = {alias: key for alias, key in aliases.items() if alias != key}
    start = [f".{key} = get(.{key}, .{field})" for key, field in late.items()]
    base = [
        *_sub_configs(cls, parts),
        *rope,
        f"aliases({spelled(aliases)}, {spelled(_open_keys(cls))})",
    ]
    has_own_init = "__wrapped__" not in vars(cls.__init__) and cls is not PreTrainedConfig
    body = [paths.REFUSE] if has_own_init else _traced(cls, "__post_init__", BASE, base)
    derived = [line for lines in properties(cls).values() for line in lines]
    return f"config {cls.__name__}:{paths.indented([_defaults(cls), *start, *body, *derived])}"
