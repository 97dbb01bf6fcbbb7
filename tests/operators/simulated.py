"""Runs a case through the rules. Its tensors stand in for those of the tool call_operators."""

import json
import subprocess

from operators.cases import CARDS, DTYPES, MODES
from operators.outcome import RAISES, Outcome, agree, describe, difference
from program import BUILD

UNARY = "neg pos abs invert getitem setitem eq ne lt le gt ge"
BINARY = "add sub mul truediv floordiv mod pow matmul and or xor"
PROPERTIES = ("T", "mT", "real", "imag", "data")
ALIASES = {"float": "float32", "half": "float16", "long": "int64", "int": "int32"}


class Refused(Exception):
    """A rule threw, or there is none."""


class DType(str):
    """By dryfit's name."""


class StandIn:
    def __init__(self, tool, number, dtype, shape, strides, needs_grad):
        self.tool, self.number, self.dtype, self.shape = tool, number, DType(dtype), tuple(shape)
        self.described = describe(dtype, shape, strides, needs_grad)

    def __del__(self):
        if self.tool.process.returncode is None:
            self.tool.send(f"drop {self.number}")

    def __getattr__(self, name):
        if name in PROPERTIES:
            return self.tool.call(name, self)
        return lambda *given, **named: self.tool.call(name, self, *given, **named)


def _operator(name):
    return lambda self, *given: self.tool.call(name, self, *given)


for _name in UNARY.split() + [form + name for name in BINARY.split() for form in ("", "r", "i")]:
    setattr(StandIn, f"__{_name}__", _operator(_name))


class Namespace:
    """torch, or another module of functions."""

    def __init__(self, tool, prefix=""):
        self.tool, self.prefix = tool, prefix

    def __getattr__(self, name):
        dtypes = {theirs: ours for ours, theirs in DTYPES.items()}
        if ALIASES.get(name, name) in dtypes:
            return DType(dtypes[ALIASES.get(name, name)])
        if name in ("nn", "functional"):
            return self
        if name in ("linalg", "special"):
            return Namespace(self.tool, f"{name}_")
        if name.endswith("_format") or name.startswith("channels_last"):
            return name
        return lambda *given, **named: self.tool.call(self.prefix + name, *given, **named)


def encoded(value):
    if isinstance(value, StandIn):
        return f"tensor {value.number}"
    if isinstance(value, list | tuple):
        return " ".join(["list", str(len(value)), *map(encoded, value)])
    if isinstance(value, slice):
        return " ".join(["slice", *map(encoded, (value.start, value.stop, value.step))])
    if value is None or value is Ellipsis:
        return str(value)
    return f"{type(value).__name__} {json.dumps(int(value) if type(value) is bool else value)}"


def described(value):
    if isinstance(value, tuple | list):
        return f"({';'.join(map(described, value))})"
    return value.described if isinstance(value, StandIn) else str(value)


class Tool:
    def __init__(self):
        self.process = subprocess.Popen(
            [BUILD / "tests" / "call_operators"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.blocks = []  # the case's checkpointed functions
        self.called = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def send(self, request):
        self.process.stdin.write(request + "\n")

    def decoded(self, value):
        if isinstance(value, dict):
            return StandIn(self, **value)
        return tuple(map(self.decoded, value)) if isinstance(value, list) else value

    def ask(self, request):
        self.send(request)
        while True:
            self.process.stdin.flush()
            line = self.process.stdout.readline()
            assert line, f"call_operators died of: {request}"
            kind, _, content = line.partition(" ")
            if kind == "error":
                raise Refused(content.strip())
            if kind == "value":
                return self.decoded(json.loads(content))
            block, *tensors = self.decoded(json.loads(content))
            result = self.blocks[block](*tensors)
            del tensors
            self.send(f"result {encoded(result)}")
            del result
            self.send("return")

    def call(self, name, *given, **named):
        self.called.add(name)
        pairs = [("-", value) for value in given] + [*named.items()]
        arguments = " ".join(f"{key} {encoded(value)}" for key, value in pairs)
        return self.ask(f"call {name} {len(pairs)} {arguments}")

    def checkpoint(self, function, *tensors):
        self.blocks.append(function)
        return self.ask(f"checkpoint {len(self.blocks) - 1} {encoded(tensors)}")

    def make_input(self, dtype, shape, strides, kind):
        return self.ask(f'input "{dtype}" {encoded(shape)} {encoded(strides)} {kind}')

    def run(self, case, mode):
        outcome, card = Outcome(), CARDS[case.card]
        modules = dict.fromkeys(("torch", "F", "kernels"), Namespace(self))
        autocast = encoded(DType(case.half) if mode == "autocast" else None)
        self.send(f"begin {card.capability} {card.multiprocessors} {autocast}")
        try:
            result = case.function(self.make_input, checkpoint=self.checkpoint, **modules)()
            outcome.add_events(self.ask("forward"))
            outcome.words.append(f"result:{described(self.ask(f'echo {encoded(result)}'))}")
            if self.ask(f"loss {encoded(result)}"):
                del result
                outcome.words.append("backward")
                gradients, last_events = self.ask("backward")
                for events, place, *gradient in gradients:
                    outcome.add_events(events)
                    outcome.add_gradient(place, describe(*gradient))
                outcome.add_events(last_events)
        except Refused as error:
            outcome.words = [RAISES, str(error)]
        self.blocks.clear()
        return outcome

    def mismatch(self, case, recorded):
        """How the rules part from PyTorch, if they do."""
        if recorded is None:
            return f"{case.text}\n  is not recorded"
        if case.raises != all(theirs.startswith(RAISES) for theirs in recorded):
            return f"{case.text}\n  PyTorch {recorded[0]}"
        for mode, theirs in zip(MODES, recorded, strict=True):
            if not agree(ours := self.run(case, mode), theirs):
                return f"{case.text}    ({mode})\n{difference(ours, theirs)}"
        return None
