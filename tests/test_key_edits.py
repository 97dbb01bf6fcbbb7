"""After an edit of one key, PyYAML and Python's json read the old file with that one change."""

import itertools
import json
import random
import re
import subprocess

import pytest
import yaml

from program import BUILD

KEYS = "abcd"
SCALARS = [
    *("8", "-1", "1e-5", "2.0e-5", "0x1F", "12:30", "2020-01-01", "yes", "null", "~", "", "word"),
    *("two words", "'it''s # so'", '"8"', r'"a\"b\_"', "a/b.json", "é€😀", "!!str 8", "''"),
]
BLOCK_SCALARS = [
    *("a, b", "x]y", "http://a/b?c#d", "${a}", "long{0}  text", "'in{0}  quotes'"),
    *("|{0}  one{0}  # two", ">- # c0{0}  one{0}{0}  two", "|+{0}  kept{0}"),
]
VALUES = [4, True, None, 1e-05, "word", "no", "8", "null", "a: #b", "é\n", "", ["x", 2], {"k": {}}]


class RandomYaml:
    """Writes a file with every way of sharing and spelling a value. Comments are numbered."""

    def __init__(self, rng):
        self.rng, self.anchors, self.maps, self.simple_maps = rng, [], [], []
        self.numbers = itertools.count(1)

    def comment(self):
        return f"  # c{next(self.numbers)}: [" if self.rng.random() < 0.2 else ""

    def value(self, indent, depth, flow, listed=False):
        """What follows a colon or a dash."""
        rng = self.rng
        if self.anchors and rng.random() < 0.25:
            return f" *{rng.choice(self.anchors)}" + ("" if flow else self.comment())
        name = f"n{next(self.numbers)}" if rng.random() < 0.4 else None
        kind = rng.choice(["scalar", "list", "map", "map"]) if depth < 3 else "scalar"
        if kind == "scalar" and not flow and rng.random() < 0.25:
            name = None if listed else name  # yaml-cpp cannot read such an item at all
            text = " " + rng.choice(BLOCK_SCALARS).replace("{0}", "\n" + indent)
        elif kind == "scalar":
            text = " " + rng.choice(SCALARS if not flow else [s for s in SCALARS if s])
            text = text.rstrip() + ("" if flow else self.comment())
        else:
            text = self.collection(kind, indent, depth, flow)
        if name:
            self.anchors.append(name)
            self.maps += [name] * (kind == "map")
            self.simple_maps += [name] * (kind == "map" and "<<" not in text)
        return f" &{name}{text}" if name else text

    def collection(self, kind, indent, depth, in_flow):
        rng = self.rng
        flow = in_flow or rng.random() < 0.3
        inner = indent + " " * rng.choice([2, 4] if flow or kind == "map" or depth else [0, 2])
        if kind == "map":
            items = self.entries(inner, depth + 1, flow)
        else:
            values = (self.value(inner, depth + 2, flow, True) for _ in range(rng.randint(1, 3)))
            items = [value if flow else "-" + value for value in values]
        if not flow:
            return self.comment() + "".join(f"{self.gap()}\n{inner}{item}" for item in items)
        broken = rng.random() < 0.4
        gaps = [f"{self.comment()}\n{inner}" if broken else " " for _ in range(len(items) + 1)]
        inside = ",".join(map(str.__add__, gaps, items)) + rng.choice(["", ","]) + gaps[-1]
        return f" {{{inside}}}" if kind == "map" else f" [{inside}]"

    def gap(self):
        return self.rng.choice(["", "", "", "\n", f"\n# line{next(self.numbers)}"])

    def entries(self, indent, depth, flow):
        rng, entries = self.rng, []
        for key in rng.choices(KEYS, k=rng.randint(1, 4)):
            if self.maps and rng.random() < 0.3 and not any(e.startswith("<<") for e in entries):
                # Merges that overlap are refused.
                several = rng.sample(self.simple_maps, min(2, len(self.simple_maps)))
                listed = f"[{', '.join('*' + name for name in several)}]"
                entries.append("<<: " + rng.choice([f"*{rng.choice(self.maps)}", listed]))
            written = rng.choice([key, key, key, f'"{key}"', f"{key} "])
            entries.append(f"{written}:{self.value(indent, depth, flow)}")
        return entries

    def text(self):
        rng = self.rng
        text = rng.choice(["", "---\n", "# line0\n\n"])
        text += "\n".join(entry + self.gap() for entry in self.entries("", 0, False))
        text = rng.choice(["", "", "\ufeff"]) + text + rng.choice(["", "\n", "\n...\n"])
        return text.replace("\n", rng.choice(["\n", "\r\n"]))


def random_json(rng):
    def tree(depth):
        if depth > 0 and rng.random() < depth / 3:
            return rng.choice([*VALUES, float("nan"), "😀 // \\u", '"}', [], [[1], {"a": 2}]])
        return {key: tree(depth + 1) for key in rng.sample(KEYS, rng.randint(0, 4))}

    style = rng.choice([{}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}])
    return json.dumps(tree(0), ensure_ascii=rng.random() < 0.5, **style)


def changed(tree, path, value):
    """A copy, since aliases load as one object."""
    if not path:
        return value
    tree = tree if isinstance(tree, dict) else {}
    return tree | {path[0]: changed(tree.get(path[0]), path[1:], value)}


def exactly(tree):
    """True is not 1, and NaN is NaN."""
    if isinstance(tree, dict):
        return {key: exactly(value) for key, value in tree.items()}
    return [*map(exactly, tree)] if isinstance(tree, list) else repr(tree)


def check_edits(rng, texts, load, paths=None):
    edits = [
        (text, rng.choice(paths(text)) if paths else rng.choices(KEYS, k=rng.randint(1, 3)), value)
        for text in texts
        for value in rng.sample(VALUES, 3)
    ]
    lines = "".join(json.dumps([text, ".".join(path), value]) + "\n" for text, path, value in edits)
    answers = subprocess.check_output([BUILD / "tests/edit_keys"], input=lines.encode())
    results = [json.loads(line) for line in answers.splitlines()]
    for (text, path, value), result in zip(edits, results, strict=True):
        story = f"{'.'.join(path)} = {value!r} in\n{text}\ngave\n{result}"
        assert isinstance(result, str), story
        assert exactly(load(result)) == exactly(changed(load(text), path, value)), story
        assert result.startswith("\ufeff") == text.startswith("\ufeff"), story
        assert "\r\n" not in text or "\n" not in result.replace("\r\n", ""), story
        assert re.findall(r"# line\d+", result) == re.findall(r"# line\d+", text), story


def load_yaml(text):
    return yaml.load(text, yaml.SafeLoader)


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.thorough)])
def test_pyyaml_reads_one_change(count):
    rng = random.Random(count)
    check_edits(rng, [RandomYaml(rng).text() for _ in range(count)], load_yaml)


def test_pythons_json_reads_one_change():
    rng = random.Random(1)
    check_edits(rng, [random_json(rng) for _ in range(200)], json.loads)


@pytest.mark.thorough
def test_public_recipes_take_an_edit_anywhere(corpus):
    def paths(tree, above=()):
        inner = tree.items() if isinstance(tree, dict) else []
        named = [(key, value) for key, value in inner if re.fullmatch(r"\w+", str(key))]
        return [(*above, "new"), *(p for k, v in named for p in paths(v, (*above, k)))] + [
            (*above, key) for key, _ in named
        ]

    for pattern, load in (("*.y*ml", load_yaml), ("*.json", json.loads)):
        texts = [file.read_text() for file in sorted((corpus / "recipes").rglob(pattern))]
        assert texts
        check_edits(random.Random(1), texts * 5, load, lambda text, load=load: paths(load(text)))
