"""Compares dryfit's parser with CPython's. As a program, it does so for all files under FOLDERs."""

import ast
import itertools
import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

from program import BUILD

SPELLINGS = """Add + Sub - Mult * MatMult @ Div / Mod % Pow ** LShift << RShift >> BitOr | BitXor ^
BitAnd & FloorDiv // And and Or or Invert ~ Not not UAdd + USub - Eq == NotEq != Lt < LtE <= Gt >
GtE >= Is is In in"""
SYMBOLS = dict(re.findall(r"(\w+) (\S+)", SPELLINGS)) | {"IsNot": "is not", "NotIn": "not in"}

# The field that gives the text, and those that give the children. A list is a Group, and one with a
# star is spread.
LAYOUTS = {
    kind: layout.split(" ")
    for kinds, layout in {
        "Return Expr Await Yield YieldFrom Starred MatchValue": " value",
        "Delete": " *targets",
        "Assign": " *targets value",
        "AugAssign": "op target value",
        "AnnAssign": " target annotation value",
        "For": " target iter body orelse",
        "While If IfExp": " test body orelse",
        "With": " items body",
        "WithItem": " context_expr optional_vars",
        "Match": " subject *cases",
        "MatchCase": " pattern guard body",
        "Raise": " exc cause",
        "Try": " body handlers orelse finalbody",
        "ExceptHandler": "name type body",
        "Assert": " test msg",
        "Import": " *names",
        "Pass Break Continue": "",
        "BoolOp": "op *values",
        "NamedExpr": " target value",
        "BinOp": "op left right",
        "UnaryOp": "op operand",
        "Set List Tuple": " *elts",
        "ListComp SetComp GeneratorExp": " elt generators",
        "DictComp": " key value generators",
        "Comprehension": " target iter *ifs",
        "Keyword": "arg value",
        "Attribute": "attr value",
        "Subscript": " value slice",
        "Slice": " lower upper step",
        "Name": "id",
        "MatchSequence MatchOr": " *patterns",
    }.items()
    for kind in kinds.split()
}


def flat(rows):
    return list(itertools.chain.from_iterable(rows))


def parameters(arguments):
    plain = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(plain) - len(arguments.defaults)) + arguments.defaults
    rows = [(one.arg, one.annotation, usual) for one, usual in zip(plain, defaults, strict=True)]
    if arguments.posonlyargs:
        rows.insert(len(arguments.posonlyargs), ("/", None, None))
    if rest := arguments.vararg:
        rows.append(("*" + rest.arg, rest.annotation, None))
    elif arguments.kwonlyargs:
        rows.append(("*", None, None))
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    rows += [(one.arg, one.annotation, usual) for one, usual in named]
    if rest := arguments.kwarg:
        rows.append(("**" + rest.arg, rest.annotation, None))
    return [("Parameter", *row) for row in rows]


def in_order(nodes):
    return sorted(nodes, key=lambda node: (node.lineno, node.col_offset))


def constant(value):
    if isinstance(value, (str, bytes)):
        return ("Str", value) if isinstance(value, str) else ("Bytes", value.decode("latin-1"))
    if value is None or value is ... or isinstance(value, bool):
        return "Constant", "..." if value is ... else str(value)
    return "Number", value


def parts_of(node):
    """The kind, the text and the children that dryfit should have for a node of CPython's."""
    if node is None or isinstance(node, (list, tuple)):
        return (
            node
            if isinstance(node, tuple)
            else ("Absent" if node is None else "Group", "", *(node or []))
        )
    name = type(node).__name__.removeprefix("Async").replace("TryStar", "Try")
    kind = {"withitem": "WithItem", "match_case": "MatchCase"}.get(name, name[0].upper() + name[1:])
    match kind:
        case "Constant":
            return constant(node.value)
        case "FunctionDef":
            return (
                kind,
                node.name,
                node.decorator_list,
                [],
                parameters(node.args),
                node.returns,
                node.body,
            )
        case "ClassDef":
            return (
                kind,
                node.name,
                node.decorator_list,
                [],
                in_order(node.bases + node.keywords),
                node.body,
            )
        case "Lambda":
            return kind, "", parameters(node.args), node.body
        case "Call":
            return kind, "", node.func, *in_order(node.args + node.keywords)
        case "Dict":
            return kind, "", *flat(zip(node.keys, node.values, strict=True))
        case "Compare":
            pairs = zip(node.ops, node.comparators, strict=True)
            return (
                kind,
                "",
                node.left,
                *(("Comparison", SYMBOLS[type(op).__name__], x) for op, x in pairs),
            )
        case "ImportFrom":
            return kind, "." * node.level + (node.module or ""), *node.names
        case "Alias":
            return kind, node.name, node.asname and ("Name", node.asname)
        case "Global" | "Nonlocal":
            return kind, "", *(("Name", one) for one in node.names)
        case "JoinedStr":
            return kind, "", *node.values
        case "FormattedValue":
            spec = node.format_spec.values if node.format_spec else []
            text = "!" if node.format_spec or node.conversion != -1 else ""
            return kind, text, node.value, *(x for x in spec if isinstance(x, ast.FormattedValue))
        case "MatchSingleton":
            return "MatchValue", "", constant(node.value)
        case "MatchMapping":
            return kind, node.rest or "", *flat(zip(node.keys, node.patterns, strict=True))
        case "MatchClass":
            named = (
                ("Keyword", *pair) for pair in zip(node.kwd_attrs, node.kwd_patterns, strict=True)
            )
            return kind, "", node.cls, *node.patterns, *named
        case "MatchStar":
            return kind, node.name or "_"
        case "MatchAs":
            return kind, node.name or "_", node.pattern
    label, *fields = LAYOUTS[kind]
    text = getattr(node, label, None) or ""
    children = (getattr(node, x[1:]) if x[0] == "*" else [getattr(node, x)] for x in fields)
    return kind, SYMBOLS[type(text).__name__] if label == "op" else text, *flat(children)


def is_same_text(kind, ours, theirs):
    if kind == "Number":
        return ast.literal_eval(ours) == theirs
    # \N{...} is left as it is written, and what is no UTF-8 cannot be printed.
    return (
        ours == theirs
        or "\\N{" in ours
        or "\ufffd" in ours
        or (kind == "Name" and not ours.isascii())
    )


def difference(ours, node, starts):
    """`starts` has each line's offset. It is None within f-strings, where 3.11 has no places."""
    our_kind, begin, end, our_text, *our_children = ours
    kind, text, *children = parts_of(node)
    if kind == "JoinedStr" and any(
        child[0] == "FormattedValue" and child[3] for child in our_children
    ):
        # CPython spells the text of {name=} out.
        our_children = [child for child in our_children if child[0] != "Str"]
        children = [child for child in children if not isinstance(child, ast.Constant)]
    if (
        our_kind != kind
        or len(our_children) != len(children)
        or not is_same_text(kind, our_text, text)
    ):
        return f"at {begin}: {our_kind, our_text, len(our_children)}, not {kind, text}"
    if starts and hasattr(node, "lineno"):
        span = (
            starts[node.lineno - 1] + node.col_offset,
            starts[node.end_lineno - 1] + node.end_col_offset,
        )
        if span != (begin, end):
            return f"{kind} spans {begin, end}, not {span}"
    inner = None if kind == "JoinedStr" else starts
    return next(
        filter(None, map(difference, our_children, children, itertools.repeat(inner))), None
    )


def show(what, *paths):
    command = [BUILD / "tests" / "show_python", what, *paths]
    done = subprocess.run(command, capture_output=True, check=True, timeout=600)
    return [json.loads(line) for line in done.stdout.splitlines()]


def parse(data):
    """None for what CPython refuses."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(data).body
        except (SyntaxError, ValueError):
            return None


def differences(paths):
    """By path, for the files that CPython parses. Where the trees are the same it is None."""
    found = {}
    for path, ours in zip(paths, show("tree", *paths), strict=True):
        # As dryfit reads a file.
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\xc2\xa0", b" ")
        if (theirs := parse(data.decode(errors="surrogateescape"))) is not None:
            starts = [0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]
            found[path] = ours if isinstance(ours, str) else difference(ours, theirs, starts)
    return found


if __name__ == "__main__":
    sys.setrecursionlimit(5000)
    files = sorted(path for folder in sys.argv[1:] for path in Path(folder).rglob("*.py"))
    results = {}
    for first in range(0, len(files), 50):
        results |= differences(files[first : first + 50])
    for path, why in results.items():
        if why:
            print(path, why)
    print(f"{sum(why is None for why in results.values())} of {len(results)} trees are the same")
