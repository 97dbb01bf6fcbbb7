"""Width, colour, help and completion."""

import ast
import os
import pty
import re
import shlex
import subprocess

import pytest

import program
from program import BUILD, OFFLINE, dryfit

COMMANDS = ["plan", "fit", "explain", "run", "models", "devices", "completion"]
TOO_LARGE = "--model meta-llama/Llama-3.1-8B --gpu rtx4090 --lora_r 16 --max_length 4096 --bf16"
LINE = (
    "torchrun --nproc_per_node 4 train.py --model_name_or_path meta-llama/Llama-3.1-8B --bf16 "
    "--per_device_train_batch_size 1 --run_name 'a run, with # and spaces' --learning_rate 1e-5"
)


def too_wide(text):
    return [line for line in text.splitlines() if len(line) > 80]


@pytest.mark.parametrize(
    "line",
    [
        "models",
        "devices",
        f"plan {TOO_LARGE}",
        f"fit {TOO_LARGE}",
        f"fit {TOO_LARGE} --batch_size 1 --maximize length",
        "fit --model gpt2 --gpu h100 --gradient_checkpointing",
        "fit --model meta-llama/Llama-3.1-70B --gpu t4",
        "fit --model meta-llama/Llama-3.1-8B --gpu 4xa100-80gb --bf16",
        "fit --model google/gemma-2b --gpu tpu-v3-8 --framework keras --lora_r 4",
        "fit --model meta-llama/Llama-3.1-8B --gpu 8xgaudi2 --lora_r 8 --max_length 8192",
        "plan --model meta-llama/Llama-3.1-8B --gpu 8xh100 --zero_stage 3 --bf16 --host_memory 8G",
        f"plan --gpu t4 -- python train.py --model_name_or_path gpt2 --{'é' * 50}{'x' * 150} 1",
        f"fit --gpu a100-80gb -- {LINE}",
    ],
)
def test_reports_fit_80_columns(line):
    done = dryfit(*shlex.split(line))
    assert done.stdout, done.stderr
    assert too_wide(done.stdout) == []


def test_explanations_fit_80_columns(corpus):
    inputs = [*corpus.glob("five-cases/**/*.log"), *corpus.glob("snapshots/*.pickle")]
    assert inputs
    for path in inputs:
        assert too_wide(dryfit("explain", path).stdout) == [], path


def code_in(report):
    return [re.sub("(?m)^ {7}", "", block) for block in re.findall(r"(?m)(?:^ {7}.*\n)+", report)]


def test_broken_python_is_the_same_code():
    job = "--model meta-llama/Llama-3.1-8B --gpu 4xa100-40gb --bf16"
    shown = code_in(dryfit("fit", *job.split()).stdout)
    whole = [fix["how"] for fix in program.report("fit", job)["fixes"] if fix["how"]]
    assert shown != whole

    def parsed(code):
        return ast.dump(ast.parse(re.sub("(?m)^export .*", "", code)))

    assert list(map(parsed, shown)) == list(map(parsed, whole))


def test_a_broken_launch_line_is_the_same_job(tmp_path):
    job = f"--gpu a100-80gb --lock checkpoint_blocks --lock chunked_loss --lock fsdp -- {LINE}"
    shown = code_in(dryfit("fit", *shlex.split(job)).stdout)[0]
    assert "\\\n" in shown
    assert "'a run, with # and spaces'" in shown
    (tmp_path / "train.sh").write_text(shown)
    planned = program.plan(gpu="a100-80gb", launch=tmp_path / "train.sh")
    assert planned["peak"] == program.report("fit", job)["fixes"][0]["peak"]


def on_a_terminal(line, **variables):
    screen, terminal = pty.openpty()
    subprocess.run([BUILD / "dryfit", *line.split()], stdout=terminal, env=OFFLINE | variables)
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    return shown[:-1].decode().replace("\r\n", "\n")


def test_colour_is_for_terminals_that_want_it():
    line = f"plan {TOO_LARGE}"
    piped, coloured = dryfit(*line.split()).stdout, on_a_terminal(line)
    assert coloured.startswith("\x1b[1;31mDoes not fit\x1b[0m")
    assert re.sub("\x1b.*?m", "", coloured) == piped
    assert on_a_terminal(line, NO_COLOR="1") == on_a_terminal(line, TERM="dumb") == piped
    assert on_a_terminal(line, NO_COLOR="") == coloured


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_opens_with_examples(command):
    text = dryfit(*command.split(), "--help").stdout
    assert re.match(f"Examples:\n  .*dryfit {command}", text)
    assert too_wide(text) == []


BASH = """source <(dryfit completion bash); COMP_WORDS=($LINE)
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_dryfit; printf '%s\n' "${COMPREPLY[@]}" """
# zsh's own adapter calls the function as it does on Tab.
ZSH = """source <(dryfit completion zsh); words=(${=LINE}); CURRENT=$#words
compadd() { print -l -- $matches }; compset() { false }; _default() { }
_bash_complete -F _dryfit"""
FISH = "dryfit completion fish | source; complete -C $LINE | cut -f1"


@pytest.mark.parametrize(
    ("shell", "script"), [("bash", BASH), ("zsh", ZSH), ("fish", FISH)], ids=["bash", "zsh", "fish"]
)
def test_completion(shell, script, tmp_path):
    def offered(line):
        env = {"PATH": f"{BUILD}:{os.environ['PATH']}", "HOME": str(tmp_path), "LINE": line}
        done = subprocess.run(
            [shell, "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True
        )
        return list({word for word in done.stdout.split() if word.startswith(line.split()[-1])})

    assert offered("dryfit ex") == ["explain"]
    assert offered("dryfit fit --maxi") == ["--maximize"]
    assert offered("dryfit plan --maxi") == []
    assert offered("dryfit fit --lora_dr") == ["--lora_dropout"]
    assert offered("dryfit run --gpu dgx") == ["dgx-spark"]
    assert offered("dryfit plan --optim adaf") == ["adafactor"]
