"""dryfit's parser and evaluator of Python, against CPython itself."""

import ast
import random
import sys
import sysconfig
import time
import types
from pathlib import Path

import pytest

from python_trees import differences, parse, show

RARE_SYNTAX = r'''
import a.b as c, d
from ... import (e as f, g,)
from .h.i import *
@a.b[0](c)
async def j(k, l=1, /, m: int = 2, *n: *o, p, q=3, **r) -> s:
    async with a as (b, c), d: pass
    async for a, *b in c, d: await e ** -f
    else: return *a, b
    with (a as b, c as d,): yield
    with (a, b): x = yield from a
    with (a) as b, (c): del a, (b), c[0], d.e,
    with (yield): global a, b
class A(B, *c, metaclass=D, **e): x: int; y: int = 1,;
try: raise A from b
except* (A, B) as e: assert a, b
else: pass
finally: a = b = [c, *d] = e
match a, b:
    case [1, -2.5, 3 + 4j, *_] | (None, True) as c if c: pass
    case {"a": A.b, **rest}: pass
    case A(1, b=(c), d=()), *e: pass
match = match[1:2, ::3, ...](match)
print(a if b else c, lambda a, *, b=1: (c := a), *d, e=f, **g)
print(a for a in b if c if d async for e in f)
x = {a: b for c in d}, {a for b in c}, {**a, b: c}, {*a, b}, [(a) for b in c], a[*b], a[b := 1]
x @= not a < b <= c is not d not in e and f or ~g // h >> i & j ^ k | l
x = 0x_fF, 0o17, 0B1, 1_0.e-1_0, .5j, 1if a else 2, a . b
x = 'a' "b\n\x41\101\u00e9\q\
" R'\'', rb'\x' B"\xff", f'{a!r:>{b}.{c}} {{ {d=} {e["k"]} {a != b}' 'g', f"""{
a}\{b}""", é
if a: pass
elif b: \
	pass
while a:
	if b:
		continue

  # a comment
	break
'''


def write_all(folder, texts):
    paths = [folder / f"{number}.py" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode())
    return paths


def test_rare_syntax_has_cpythons_tree_with_any_line_ends(tmp_path):
    texts = [RARE_SYNTAX, RARE_SYNTAX.replace("\n", "\r\n"), "\ufeff" + RARE_SYNTAX.rstrip()]
    assert list(differences(write_all(tmp_path, texts)).values()) == [None] * 3


def test_so_has_a_sample_of_the_standard_library():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    found = differences(random.Random(0).sample(files, 12))
    assert list(found.values()) == [None] * 12


def test_syntax_newer_than_this_python_is_read(tmp_path):
    texts = [
        "type A[T: int = str, *Ts, **P] = list[T]\ndef f[T](a: T): pass\nclass B[T](C): pass",
        'x = f"{a["k"]} {f"{b:{"<"}}"} {\n  c  # why\n}", t"{d}"',
        "try: pass\nexcept A, B: pass",
    ]
    assert [tree[0] for tree in show("tree", *write_all(tmp_path, texts))] == ["Group"] * 3


def test_a_damaged_file_has_cpythons_tree_or_is_one_that_it_refuses(tmp_path):
    draw = random.Random(1)
    statements = [ast.unparse(node) for node in parse(RARE_SYNTAX)]
    texts = []
    for _ in range(1500):
        text = draw.choice(statements)
        at = draw.randrange(len(text))
        put = draw.choice(["", "", *"()[]{},:*=.'\"\\\n #f1", " if ", " in ", "**", " not "])
        texts.append(text[:at] + put + text[at + draw.randrange(3) :])
    paths = write_all(tmp_path, texts)
    found = differences(paths)
    assert len(found) > 200
    assert {path.read_text(): why for path, why in found.items() if why} == {}
    refused = sum(isinstance(tree, str) for tree in show("tree", *paths))
    assert refused > 0.9 * (len(texts) - len(found))
    show("keys", *paths)  # nor may following them crash


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nb = (2,\n", "0.py:2 is not valid Python: this bracket is never closed"),
        ("a = 'b\n", "0.py:1 is not valid Python: this string is never closed"),
        ("if a:\nb\n", "'b' stands where an indented block should"),
        ("if a:\n    b\n  c\n", "0.py:3 is not valid Python: the indentation matches no"),
        ("a = \u201cb\u201d\n", "typographic quote"),
        ("print 'hf_secret'\n", "a string stands where the line's end should"),
        ("f() = 1\n", "nothing can be assigned"),
        ("a = " + "(" * 5000 + ")" * 5000, "nested too deeply"),
        ("a = " + "-" * 100_000 + "1", "nested too deeply"),
        ("a = " + "not " * 100_000 + "1", "nested too deeply"),
        ("a = 1" + "+1" * 100_000, "nested too deeply"),
        ("a = " + "lambda: " * 100_000 + "1", "nested too deeply"),
        ("a = " + 'f"{' * 5000, "nested too deeply"),
        ("if a: b\n" + "elif a: b\n" * 5000, "nested too deeply"),
        ("".join(" " * depth + "if a:\n" for depth in range(500)), "nested too deeply"),
        ("a = 1\n" * 200_000, "is larger than"),
        ("x = x.a; x()\n" * 70_000, "too many steps"),
        ("a = 'a'\n" + "a += a\n" * 64, "too many steps"),
        ("a = [1]\n" + "a = a + a\n" * 64, "too many steps"),
        ("".join(" " * n + "while a:\n" for n in range(40)) + " " * 40 + "b", "too many steps"),
        (
            "".join(f"def f{n}(): f{n + 1}(); f{n + 1}()\n" for n in range(40)) + "f0()",
            "too many steps",
        ),
        ("".join(f"def f{n}(): f{n + 1}()\n" for n in range(999)) + "f0()", "too many steps"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_bad_or_boundless_input_is_refused_quickly(tmp_path, text, message):
    start = time.monotonic()
    assert message in show("keys", *write_all(tmp_path, [text]))[0]
    assert time.monotonic() - start < 30


class Programs:
    """Seeded scripts whose variables end as a trainer's arguments. `coin()` cannot be known."""

    NAMES = "abcd"

    def __init__(self, seed):
        self.draw = random.Random(seed)

    def value(self, depth=2):
        def one():
            return self.value(depth - 1)

        forms = [
            lambda: str(self.draw.randrange(5)),
            lambda: self.draw.choice(self.NAMES),
            lambda: f"box.{self.draw.choice('xy')}",
            lambda: f"table.get('{self.draw.choice('kl')}', 7)",
        ]
        if depth > 0:
            forms += [
                lambda: f"({one()} {self.draw.choice('+-*')} {one()}) % 11",
                lambda: f"({one()} // 2 if {self.test()} else {one()})",
                lambda: f"({one()} {self.draw.choice(['and', 'or'])} {one()})",
                lambda: f"max({one()}, len(row), row[-1])",
                lambda: f"sum([n * 2 for n in range(3) if n != {one()}])",
            ]
        return self.draw.choice(forms)()

    def test(self):
        return self.draw.choice(
            ["coin()", "not coin()", f"{self.value(0)} > 2", "'l' in table", "coin() and a", "row"]
        )

    def block(self, depth, jumps=()):
        lines = []
        for _ in range(self.draw.randint(1, 3)):
            lines += self.statement(depth, jumps)
        return ["    " + line for line in lines]

    def statement(self, depth, jumps):
        name, key = self.draw.choice(self.NAMES), self.draw.choice("kl")
        forms = [
            lambda: [f"{name} = {self.value()}"],
            lambda: [f"{name} += 1"],
            lambda: [f"table['{key}'] = {self.value()}"],
            lambda: [f"table.update({key}={self.value()})"],
            lambda: [f"table.pop('{key}', None)"],
            lambda: [f"{name} = table.setdefault('{key}', 3)"],
            lambda: [f"box.{self.draw.choice('xy')} = {self.value()}"],
            lambda: [f"row.append({self.value()})"],
            lambda: [f"a, {name} = {name}, a"],
        ]
        forms += [lambda jump=jump: [f"if {self.test()}: {jump}"] for jump in jumps]
        if "return a" not in jumps:
            forms.append(lambda: [f"{name} = change({self.value(0)})"])
        if depth > 0:

            def inner(*more):
                return self.block(depth - 1, (*jumps, *more))

            items = self.draw.choice(["range(2)", "some()", "[]", "range(70)"])
            forms += 2 * [
                lambda: [f"if {self.test()}:", *inner(), "else:", *inner()],
                lambda: [f"for _ in {items}:", *inner("break", "continue")],
                lambda: ["try:", "    fail()", *inner(), "except KeyError:", *inner()],
            ]
        return self.draw.choice(forms)()

    def script(self):
        lines = [
            "from transformers import Trainer, TrainingArguments, coin, some, fail",
            "class Box:\n    x = 1\n    def __init__(self, y=2): self.y = y",
            "a, b, c, d, table, row, box = 1, 2, 3, 4, {'k': 0}, [5], Box()",
            "def change(a):\n    global b, c, d",
            *self.block(1, ("return a",)),
            "    return b",
            "if __name__ == '__main__':",
            *self.block(2),
            "given = dict(a=a, b=b, c=c, d=d, x=box.x, y=box.y, last=row[-1], k=table.get('k', 9))",
            "Trainer(args=TrainingArguments(**given)).train()",
        ]
        return "\n".join(lines) + "\n"


def outcomes(text, monkeypatch):
    """What a script that this file wrote gives its trainer, over many throws of the coin."""
    draw, seen = random.Random(0), []
    library = types.SimpleNamespace(
        Trainer=lambda args: types.SimpleNamespace(train=lambda: seen.append(args)),
        TrainingArguments=dict,
        coin=lambda: draw.random() < 0.5,
        some=lambda: range(draw.randrange(6)),
        fail=lambda: draw.random() < 0.5 or {}[0],
    )
    monkeypatch.setitem(sys.modules, "transformers", library)
    code = compile(text, "script", "exec")
    for _ in range(12):
        exec(code, {"__name__": "__main__"})
    return seen


def test_what_is_said_to_be_known_is_what_python_computes(tmp_path, monkeypatch):
    texts = [Programs(seed).script() for seed in range(300)]
    known = 0
    for text, keys in zip(texts, show("keys", *write_all(tmp_path, texts)), strict=True):
        for real in outcomes(text, monkeypatch):
            said = {name: keys[name] for name in real if keys[name] is not None}
            assert said == {name: str(real[name]) for name in said}, text
        known += len(said)
    assert known > 0.6 * 8 * len(texts)
