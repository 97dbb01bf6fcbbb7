"""Reads the cases, and what PyTorch did with them."""

import ast
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path

import vgpu

FOLDER = Path(__file__).parent
FORMAT = 1
MODES = ("plain", "autocast")
CARDS = {
    "a100": vgpu.Card("NVIDIA A100", 1 << 40, 80, 108),
    "h100": vgpu.Card("NVIDIA H100", 1 << 40, 90, 132),
    "rtx4090": vgpu.Card("NVIDIA GeForce RTX 4090", 1 << 40, 89, 128),
    "t4": vgpu.Card("Tesla T4", 1 << 40, 75, 40),
}
# PyTorch's names, by dryfit's.
DTYPES = {
    "bool": "bool",
    "uint8": "uint8",
    "int8": "int8",
    "int16": "int16",
    "int32": "int32",
    "int64": "int64",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
    "fp8": "float8_e4m3fn",
    "complex64": "complex64",
}
PREFIX = re.compile(rf"(?:({'|'.join(CARDS)}): *)?(raises: *)?")


@dataclass(frozen=True)
class Case:
    text: str

    @property
    def card(self):
        return PREFIX.match(self.text)[1] or "a100"

    @property
    def raises(self):
        return bool(PREFIX.match(self.text)[2])

    @property
    def half(self):
        """The dtype of autocast."""
        return "bf16" if CARDS[self.card].capability >= 80 else "fp16"

    def function(self, make_input, **names):
        """`make_input` takes a dtype, a shape, strides, and "frozen", "grad" or "leaf"."""

        def maker(dtype, kind):
            def make(*shape, order=None, leaf=False):
                strides = dense_strides(shape, order or range(len(shape)))
                return make_input(dtype, shape, strides, "leaf" if leaf else kind)

            return make

        names |= {name: maker(name, "frozen") for name in DTYPES if name != "bool"}
        names |= {name.upper(): maker(name, "grad") for name in DTYPES}
        names["mask"] = maker("bool", "frozen")
        tree = ast.parse("def case():\n  " + self.text[PREFIX.match(self.text).end() :])
        body = tree.body[0].body
        body[-1] = ast.copy_location(ast.Return(body[-1].value), body[-1])
        exec(compile(tree, "<case>", "exec"), names)
        return names["case"]


def dense_strides(shape, order):
    strides, stride = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], stride = stride, stride * max(shape[dim], 1)
    return strides


def expanded(text):
    parts = re.split(r"\{([^{}]*)\}", text)
    choices = [part.split("|") if place % 2 else [part] for place, part in enumerate(parts)]
    return ["".join(chosen) for chosen in itertools.product(*choices)]


def files():
    return sorted(path.stem for path in (FOLDER / "cases").glob("*.txt"))


def read(name):
    text = re.sub(r"(?m)^ *#.*\n", "", (FOLDER / "cases" / f"{name}.txt").read_text())
    lines = [line.strip() for line in re.split(r"\n(?! )", text) if line.strip()]
    return [Case(text) for text in dict.fromkeys(t for line in lines for t in expanded(line))]


def read_record(name):
    """PyTorch's release, and its outcome in each mode by the case's text."""
    path = FOLDER / "recorded" / f"{name}.jsonl"
    if not path.exists():
        return None, {}
    head, *rows = map(json.loads, path.read_text().splitlines())
    assert head["format"] == FORMAT, "record it again"
    return head["torch"], {text: [outcomes[0], outcomes[-1]] for text, *outcomes in rows}


def write_record(name, release, outcomes):
    """An outcome that both modes share is written once."""
    rows = [[text, *dict.fromkeys(both)] for text, both in outcomes.items()]
    lines = [json.dumps(row) + "\n" for row in [{"format": FORMAT, "torch": release}, *rows]]
    (FOLDER / "recorded" / f"{name}.jsonl").write_text("".join(lines))
