"""Forward passes. Each is a function of its unit, once for each way in which it is called."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dryfit.record import modules, tensors
from dryfit.record.modes import sync_modes
from dryfit.record.patching import replace
from dryfit.record.paths import Decision
from dryfit.record.scope import Current, Scope, Unrecordable, current, is_local, tokens_in
from dryfit.record.symbols import is_symbol
from dryfit.record.tensors import Traced, is_traced, leaves


@dataclass
class Call:
    signature: int
    operands: list[str]  # as the caller has them
    form: int  # of the results
    results: list[Traced]
    returned: Any

    def write(self, line: str) -> Any:
        """Into the caller's trace, which from here on holds only for results of this form."""
        scope = current()
        targets = " ".join(scope.new_register(each.number) for each in self.results)
        scope.trace += [scope.render(line), Decision("form", str(self.form))]
        scope.trace.append(f"{targets} = results" if targets else "results")
        return self.returned


def _described(tensor: Traced) -> str:
    is_mask = tensor.origin.endswith("_mask")
    return f"{tensor.kind}[{tensor.ndim}]{tensor.origin if is_mask else ''}"


def invoke(module: Any, function: Callable[..., Any], args: Any, kwargs: Any, label: str) -> Call:
    outer, record = current(), modules.made(module)
    sync_modes(outer)
    outer.flush()
    scope = Scope(outer.run, record.unit, 0, module, index=record.index, modes=dict(outer.modes))
    scope.names = {record.index: "i"} if record.index else {}

    # A checkpoint and ZeRO's hooks see only the tensors among the positional arguments.
    given = sorted(leaves([args, kwargs]), key=lambda leaf: not _is_positional(*leaf))
    words, operands = [label], []
    parameters: list[str] = []
    scalars: list[str] = []
    for path, value in given:
        if is_traced(value):
            operands.append(tensors.operand(value))
            parameters.append(f"t{len(parameters)}")
            scope.registers.setdefault(value.number, []).append(parameters[-1])
            words.append(f"{path}={scope.registers[value.number][0]}{_described(value)}")
            continue
        text = modules.described(value)
        for token in tokens_in(text):
            if token not in scope.names:
                scope.names[token] = f"n{len(scalars)}"
                scalars.append(token)
        words.append(f"{path}={scope.render(text)}")
    scope.scalars = len(scalars)
    scope.arguments = {number: names[0] for number, names in scope.registers.items()}
    positional = sum(_is_positional(*leaf) for leaf in given)
    scope.signature = outer.run.number("signature", " ".join([*words, repr(scope.modes)]))
    scope.header = f"({len(parameters)}, {positional}, {len(scalars)})"
    inputs = {value.number for _, value in given if is_traced(value)}
    del given, value

    scope.run.scopes.append(scope)
    modules.inherit(record.decided)
    returned = function(*args, **kwargs)
    if scope.loops:
        raise scope.run.unroll(scope.loops[0].rounds.count)
    results, form = _results(scope, [returned, args, kwargs], inputs)
    handed_back = {each.number for _, each in leaves(returned) if is_traced(each)}
    stored = [each for each in results if each.number not in handed_back | scope.run.stored]
    if stored:
        scope.run.stored.update(each.number for each in stored)
        scope.emit(tensors.call_text("stores", stored, {}))
    scope.emit(" ".join(["return", *map(tensors.operand, results), f"-> {form}"]))
    scope.run.scopes.pop()
    scope.run.merge(scope)
    return Call(scope.signature, operands + scalars, form, results, returned)


def _is_positional(path: str, value: Any) -> bool:
    return is_traced(value) and path.startswith("0.") and path.count(".") == 1


def _results(scope: Scope, values: Any, inputs: set[int]) -> tuple[list[Traced], int]:
    """The new tensors in the result and in the arguments, and a number for their form."""
    results: dict[int, Traced] = {}
    words = []
    for path, value in leaves(values):
        is_returned = path[0] == "0"
        if not is_traced(value):
            if is_returned and is_symbol(value) and is_local(value.text):
                raise Unrecordable(f"{scope.unit} returns a size")
            words += [f"{path}={scope.render(modules.described(value))}"] * is_returned
        elif value.number in inputs:
            words += [f"{path}={scope.registers[value.number][0]}"] * is_returned
        else:
            results.setdefault(value.number, value)
            words.append(f"{path}={list(results).index(value.number)}{_described(value)}")
    return list(results.values()), scope.run.number("form", " ".join(words))


def _call(module: Any, *args: Any, **kwargs: Any) -> Any:
    if Current.run is None:
        return _real_call(module, *args, **kwargs)
    forward = type(module).forward.__get__(module)
    if type(module) is nn.Sequential or modules.made(module).unit == modules.INLINE:
        return forward(*args, **kwargs)
    if "forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks:
        raise Unrecordable(f"a {type(module).__name__} has hooks")
    if current().constructs:
        raise Unrecordable("a constructor runs a module")
    where = modules.locate(module)
    if type(module) is nn.Linear:
        (x,) = *args, *kwargs.values()
        outputs, inputs = vars(module)["_parameters"]["weight"].sizes
        if x.sizes[-1] != inputs:
            raise ValueError(f"{current().render(where)} does not take a width of {x.sizes[-1]}")
        result = Traced.of((*x.sizes[:-1], outputs), torch.float32)
        sync_modes(current())
        tensors.assign(f"{where}({tensors.operand(x)})", [result])
        return result
    call = invoke(module, forward, args, kwargs, "forward")
    return call.write(f"{where}#{call.signature}({', '.join(call.operands)})")


_real_call = nn.Module.__call__


def install() -> None:
    replace(nn.Module, __call__=_call)
