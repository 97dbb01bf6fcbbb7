"""Random launch scripts, and what real bash makes of them.

`python` is a stub that prints its arguments, so nothing else is ever started.
"""

import os
import random
import subprocess

NUMBERS = ["N", "M", "K"]
TEXTS = ["S", "T", "U"]
ARRAYS = ["A", "B"]
FLAGS = ["F0", "F1", "F2"]  # of the environment, which dryfit does not know
ARGUMENTS = ["-b", "4", "-v", "--name", "two words", "x.y"]

PRELUDE = """\
N=2; M=7 K=0
S="a b" T=dir/file.tar.gz U=
A=(p "q r" s) B=()
declare -A MAP=([small]=1 [large]="8 9")
"""

STUB = '#!/bin/sh\nprintf "%s\\037" "$@" "$NCCL_BUFFSIZE" >&3\nprintf "\\036" >&3\n'


class Writer:
    """With `unknowns`, the script also tests variables that it does not set."""

    def __init__(self, seed, unknowns=False):
        self.random = random.Random(seed)
        self.unknowns = unknowns
        self.functions = []
        self.loops = 0

    def pick(self, *choices):
        chosen = self.random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def some(self, make, most, gap=" "):
        return gap.join(make() for _ in range(self.random.randint(1, most)))

    def sum(self, depth=2):
        number = self.pick(*NUMBERS)
        if depth == 0:
            return self.pick(number, f"${number}", "1", "3", "16", "010", "${#A[@]}", "${#S}")
        a, b = self.sum(depth - 1), self.sum(self.random.randrange(depth))
        sign = self.pick("+", "-", "*", "<", ">=", "==", "&&", "||", "&", "|")
        return self.pick(
            f"{a} {sign} {b}", f"({a}){sign}({b})", f"({a}) / 3", f"({a}) % 5",
            f"{a} ? {b} : 4", f"2 ** ({a} & 3)", f"!({a})", f"-({a})",
        )  # fmt: skip

    def expansion(self):
        text, array = self.pick(*TEXTS), self.pick(*ARRAYS)
        return self.pick(
            f"${text}", f"${{{text}}}", f"${{{self.pick(*NUMBERS)}}}", f"${{{text}:-d e}}",
            f"${{{text}:+--on}}", "${NOT_SET:-4}", f"${{NOT_SET:-${text}}}", f"${{{text}%.*}}",
            f"${{{text}%%.*}}", f"${{{text}#*/}}", f"${{{text}##*[ae]}}", f"${{{text}/a/X}}",
            f"${{{text}// /_}}", f"${{{text}^^}}", f"${{{text}:1:3}}", f"${{{text}: -2}}",
            f"${{#{text}}}", f"${{{array}[@]}}", f"${{{array}[*]}}", f"${{{array}[1]}}",
            f"${{{array}[N % 2]}}", "${A[@]:1}", f"${{!{array}[@]}}", "${A[@]/#/-}",
            "${MAP[large]}", "$1", "${2:-none}", "$@", "$*", "$#", "${@:2}",
            lambda: f"$(({self.sum()}))", f"$(echo ${text})", f'$(printf "%s," "${{{array}[@]}}")',
            "`basename x/$N.py .py`", "$(seq 2 4)", "$(echo 0,1,$N | tr ',' '\\n' | wc -l)",
            f'$(IFS=,; echo "${{{array}[*]}}")',
        )  # fmt: skip

    def piece(self):
        return self.pick(
            "--flag", ".v", "-x=1", "'s $q'", '""', "\\ z", '"a \\" b"', "$'t\\tu'",
            self.expansion, self.expansion, lambda: f'"{self.expansion()}"',
            lambda: f'"<{self.expansion()}>"',
        )  # fmt: skip

    def word(self):
        return self.some(self.piece, 2, "")

    def words(self):
        return self.some(
            lambda: self.pick(self.word, self.word, "w{1,2}"), 3, self.pick(" ", " \\\n  ")
        )

    def condition(self):
        number, text = self.pick(*NUMBERS), self.pick(*TEXTS)
        if self.unknowns and self.random.random() < 0.6:
            flag = self.pick(*FLAGS)
            return self.pick(f'[ "${flag}" = 1 ]', f"[[ ${flag} != 1 ]]", f'test "${flag}" = "1"')
        return self.pick(
            f"[ ${number} -gt 2 ]", f'[ -z "${text}" ]', f'[ "${text}" = "a b" -o $K -ne 0 ]',
            f"[[ ${text} == *a* ]]", f'[[ -n ${text} && ! ${number} -le 1 ]]',
            f"[[ ${text} =~ ^[a-d]+ ]]", lambda: f"(({self.sum(1)} ))", "true", "! true",
        )  # fmt: skip

    def launch(self):
        launch = f"python train.py {self.words()}"
        return self.pick(
            launch, launch, f"NCCL_BUFFSIZE=$N {launch}", f"env NCCL_BUFFSIZE=5 nice -n 1 {launch}",
            f"{launch} 2>&1 | cat", f"( N=9; {launch} )", f"{launch} > /dev/null",
            'bash -c "python train.py --n $N \\"\\$1\\" $M" name "$S"',
            "eval \"python train.py --k $K '\\$M'\" '\"$T\"'",
            'command=(python train.py "${A[@]}"); "${command[@]}"',
        )  # fmt: skip

    def assignment(self):
        number, text, array = self.pick(*NUMBERS), self.pick(*TEXTS), self.pick(*ARRAYS)
        return self.pick(
            lambda: f"{number}=$((({self.sum()}) % 100))", lambda: f"{text}={self.word()}",
            lambda: f"{text}+={self.word()}", lambda: f"{array}=({self.words()})",
            lambda: f"{array}+=(\n{self.words()} # why\n)", f"{array}[1]=z", f"(({number}++))",
            f'let "{number} += 2"', f"export NCCL_BUFFSIZE=${number}", "unset NCCL_BUFFSIZE",
            "shift", lambda: f"set -- {self.words()}", f': "${{{text}:=given}}"',
            f'IFS=/ read -ra {array} <<< "${text}"', f"read -r {text} U <<< 'one two three'",
            f"read -r -d '' {text} <<EOF\n--h $N \\\n  --i\nEOF\n:",
            "cat > /dev/null <<'EOF'\npython train.py --not 'run\nEOF\n:",
        )  # fmt: skip

    def block(self, depth):
        return self.some(lambda: self.statement(depth - 1), 3, "\n")

    def loop(self, depth):
        counter = f"i{depth}_{len(self.functions)}"
        head = self.pick(
            "for K in 1 2 4", "for U in x 'y z'", "for K in {1..2}", 'for U in "${A[@]:0:2}"',
            f"for (({counter} = 0; {counter} < 2; {counter}++))",
            f"{counter}=0; while (({counter}++ < 2))",
        )  # fmt: skip
        self.loops += 1
        body = self.block(depth)
        self.loops -= 1
        return f"{head}; do\n{body}\ndone"

    def statement(self, depth):
        simple = [self.assignment, self.assignment, self.launch]
        simple += [lambda: f"{self.pick(*self.functions)} {self.words()}"] if self.functions else []
        if self.loops:
            leave = self.pick("break", "continue", f"break {self.loops}", f"continue {self.loops}")
            simple.append(lambda: f"{self.condition()} && {leave}")
        if depth == 0:
            return self.pick(*simple)
        block, condition = (lambda: self.block(depth)), self.condition
        return self.pick(
            *simple,
            lambda: f"if {condition()}; then\n{block()}\nfi",
            lambda: (
                f"if {condition()}\nthen {block()}\nelif {condition()}; then\n{block()}\n"
                f"else\n{block()}\nfi"
            ),
            lambda: f"{condition()} && {condition()} || {{\n{block()}\n}}",
            lambda: f"case $N in\n1|2) {block()}\n;;\n[3-9]) {block()}\n;&\n*) {block()}\nesac",
            lambda: self.loop(depth),
            lambda: f"{condition()} && {condition()} && exit 1",
            'OPTIND=1; while getopts ":b:v" o -vb 8 -b3; do B+=("$o$OPTARG"); done',
            'while [ $# -gt 0 ]; do case "$1" in --name) S=${2:-}; shift;; -*) B+=("$1");; esac; '
            "shift; done",
        )

    def script(self):
        lines = [PRELUDE]
        for name in ("first", "second"):
            body = (
                f"local K=5 S\nS=$1\n{self.block(1)}\n{self.condition()} && return\n{self.launch()}"
            )
            lines.append(self.pick(f"{name}() {{\n{body}\n}}", f"function {name} {{\n{body}\n}}"))
            self.functions.append(name)
        lines += ["python train.py", *(self.statement(2) for _ in range(5)), self.launch()]
        return "\n".join(lines) + "\n"


def launches_in_bash(script, arguments=(), **variables):
    """Each distinct launch, as its arguments and then its NCCL_BUFFSIZE."""
    stub = script.parent / "bin" / "python"
    if not stub.exists():
        stub.parent.mkdir()
        stub.write_text(STUB)
        stub.chmod(0o755)
    done = subprocess.run(
        ["bash", "-c", 'bash -f "$@" 3>&1 >/dev/null', "bash", script, *arguments],
        env={"PATH": f"{stub.parent}:{os.defpath}", **variables},
        cwd=script.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    launches = [tuple(launch.split("\x1f")[:-1]) for launch in done.stdout.split("\x1e")[:-1]]
    return list(dict.fromkeys(launches))
