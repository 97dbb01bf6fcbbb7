"""`dryfit run` on notebooks, with no Jupyter. Most of them need no PyTorch either."""

import importlib.metadata
import json
import textwrap

import pytest

import dry
from dry import SETUP
from sampling import thorough

pytestmark = pytest.mark.slow


def write(path, *cells):
    """A text cell comes first, so the first of `cells` is cell 2. A pair is a tag and a source."""
    made = [{"cell_type": "markdown", "metadata": {}, "source": ["# !exit 1\n"]}]
    for cell in cells:
        *tags, source = cell if isinstance(cell, tuple) else [cell]
        lines = textwrap.dedent(source).lstrip("\n").splitlines(keepends=True)
        made.append({"cell_type": "code", "metadata": {"tags": tags}, "source": lines})
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"nbformat": 4, "metadata": {}, "cells": made}))


def printed(folder, *cells, command="train.ipynb", **variables):
    write(folder / "train.ipynb", *cells)
    done = dry.run(folder, "--gpu t4", command, **variables)
    assert "never touched the GPU" in done.stderr, done.stderr
    return done.stdout.splitlines()


def test_a_training_notebook_is_ended_and_its_lines_name_their_cells(tmp_path):
    write(
        tmp_path / "train.ipynb",
        """
        %%capture
        import os
        if "COLAB_" not in "".join(os.environ):
            !pip install -q "torch>=2.4" peft==0.0.1 \\
                no-such-package
        """,
        SETUP,
        "%%time\nfor _ in range(10**9):\n    step()",
        "%unheard_of\ntorch.ones(1 << 26, device='cuda')",  # which Jupyter keeps, as `_`
        "torch.ones(1 << 27, device='cuda');",
    )
    result = dry.report(tmp_path, "--gpu t4", "train.ipynb")
    assert result["run"]["steps"] < 10
    lines = dry.shares(result, "lines")
    assert lines["train.ipynb:cell 3:2"] == 64 << 20
    assert (lines["train.ipynb:cell 5:2"], lines["train.ipynb:cell 6:1"]) == (256 << 20, 512 << 20)
    assert dry.doubted(result) == ["pip", "magics"]
    pins, magics = (doubt["why"] for doubt in result["unsure"])
    assert pins.endswith(f"run: peft==0.0.1, not {importlib.metadata.version('peft')}.")
    assert "%unheard_of in cell 5" in magics
    assert any("installs were skipped (pip)" in warning for warning in result["warnings"])


def test_magics_and_shell_lines_do_what_ipython_does(tmp_path):
    (tmp_path / "my data").mkdir()
    lines = printed(
        tmp_path,
        "#@title Set-up\n%%capture output\nimport os\n%matplotlib inline\n%load_ext autoreload",
        "%env RATE=0.5\n%env DEPTH 3\nrate = %env RATE\nprint(rate, os.environ['DEPTH'])",
        "%cd /content\n%cd 'my data'\nprint(os.path.basename(os.getcwd()))",
        "%%writefile made.py\nimport sys\nword = sys.argv[-1]\n!not python",
        "%%writefile made.py\nimport sys\nword = sys.argv[-1]",
        "%%writefile -a made.py\nprint('made', word)",
        "%run made.py here\n!python made.py {word.upper()}",
        """
        def say(n):
            for i in range(n):
                !echo $i {n + 1} '$i' $$RATE
        say(1)
        !echo ${RATE} $RATE
        found = !printf 'a\\nb'
        %time total = len(found)
        print(found, total)
        """,
        "%%bash\necho $((6 * 7))",
        "%%html\n<b>",
        "%%script false --no-raise-error\nprint('never')",
        'text = """\n!kept\n%kept"""\nleft = (7\n% 4\n!= 2)\nlen?\nprint(text.split(), left)',
        "import asyncio\nawait asyncio.sleep(0)\nprint(await asyncio.sleep(0, 'awaited'))",
        "pip install torch",
        ">>> if True:\n...     print('pasted')",
        ("skip-execution", "print('never')"),
        ("raises-exception", "1 / 0"),
        "import inspect\nprint(inspect.getsource(say).splitlines()[0])",
    )
    assert lines == [
        "0.5 3",
        "my data",
        "made here",
        "made HERE",
        "0 2 $i 0.5",
        "0.5 0.5",
        "['a', 'b'] 2",
        "42",
        "['!kept', '%kept'] True",
        "awaited",
        "pasted",
        "def say(n):",
    ]
    assert not [*(tmp_path / "my data").iterdir()]


def test_what_needs_a_browser_has_a_stand_in(tmp_path):
    lines = printed(
        tmp_path,
        "try:\n    import google.colab\nexcept ImportError:\n    print('not on Colab')",
        """
        import sys, IPython.display as shown
        from IPython.display import HTML, clear_output
        from google.colab import drive, userdata
        from kaggle_secrets import UserSecretsClient
        from tqdm.notebook import tqdm
        drive.mount("/content/drive")
        display(HTML("<b>"), shown.Audio([0]), clear_output(wait=True), [*tqdm(range(2))])
        secrets = UserSecretsClient()
        print(userdata.get("WORD"), secrets.get_secret("WORD"), "IPython" in sys.modules)
        """,
        WORD="mine",
    )
    assert lines == ["not on Colab", "mine mine False"]


def test_installs_and_downloads_are_skipped_however_they_are_called(tmp_path):
    (tmp_path / "data.csv").write_text("kept")
    write(
        tmp_path / "train.ipynb",
        "import subprocess, sys\n!{sys.executable} -m pip install --no-index no-such-package",
        "subprocess.check_call([sys.executable, '-m', 'pip', 'install', '--no-index', 'no-such'])",
        "%%bash\nset -e\nuv pip install --offline no-such\nwget -O data.csv file:///none?token=hush",
        "!git --version && cat data.csv",
    )
    done = dry.run(tmp_path, "--gpu t4", "train.ipynb")
    assert done.stdout.startswith("git version") and done.stdout.endswith("kept")
    assert done.stderr.count("dryfit: skipped") == 4
    assert "installs were skipped (pip, uv)" in done.stderr
    assert "downloads were skipped (wget)" in done.stderr
    assert "hush" not in done.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("books/a.ipynb", "books 1 'x'"),
        ("python -u books/a.ipynb", "books 1 'x'"),
        ("env A=1 python3 -m jupyter execute books/a.ipynb", "books 1 'x'"),
        ("jupyter nbconvert --to notebook --output b.ipynb --execute books/a.ipynb", "books 1 'x'"),
        ("ipython books/a.ipynb", "top 1 'x'"),
        ("ipython -c '%run books/a.ipynb'", "top 1 'x'"),
        ("papermill books/a.ipynb b.ipynb -p size 08 -r name 1e3", "top 8 '1e3'"),
        ("papermill --cwd books books/a.ipynb - -p size 1e-3 -p name 'a\"'", "books 0.001 'a\"'"),
        ("python own.py books/a.ipynb", "own"),
    ],
)
def test_each_way_to_run_a_notebook_is_known(tmp_path, command, expected):
    top = tmp_path / "top"
    top.mkdir()
    (top / "own.py").write_text("print('own')")
    show = "import os\nprint(os.path.basename(os.getcwd()), size, repr(name))"
    write(top / "books/a.ipynb", ("parameters", "size, name = 1, 'x'"), show)
    assert printed(top, "pass", command=command) == [expected]


def test_a_traceback_names_the_cell_and_shows_its_line(tmp_path):
    write(
        tmp_path / "train.ipynb", "def f():\n    !true\n    raise KeyError(7)", "\nf()", "print(1)"
    )
    done = dry.run(tmp_path, "--gpu t4", "train.ipynb")
    assert (done.returncode, done.stdout) == (3, "")
    assert 'train.ipynb:cell 2", line 3, in f\n    raise KeyError(7)' in done.stderr
    assert "notebook.py" not in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read the notebook train.ipynb"),
        ("\n\n<html>", "line 3 is not JSON"),
        ("[]", "it needs a list of `cells`"),
        ('{"cells": [{"cell_type": "code", "source": 7}]}', "it needs a list of `cells`"),
        ('{"cells": []}', "has no code"),
        ('{"worksheets": []}', "nbformat 3"),
        ('{"metadata": {"kernelspec": {"language": "R"}}}', "a notebook in R"),
        ("[" * 1000, "nested deeper"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_notebook_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "train.ipynb").write_text(text)
    done = dry.run(tmp_path, "--gpu t4", "train.ipynb")
    assert done.returncode == 2
    assert message in done.stderr


@thorough
def test_a_script_that_a_notebook_starts_shares_the_card_with_it(tmp_path):
    write(
        tmp_path / "train.ipynb",
        "import torch\nheld = torch.empty(8 << 30, dtype=torch.uint8, device='cuda')",
        f"%%writefile train.py\n{SETUP}\nwhile True: step(1 << 18)",
        "!python train.py",
    )
    result = dry.report(tmp_path, "--gpu t4", "train.ipynb")
    assert (result["run"]["steps"], dry.doubted(result)) == (3, ["processes"])


@thorough
def test_cells_that_were_not_reached_leave_a_doubt(tmp_path):
    write(tmp_path / "train.ipynb", SETUP, "!exit 1", dry.FOREVER, "step(1 << 30)")
    result = dry.report(tmp_path, "--gpu t4 --skip_ahead false", "train.ipynb")
    failed, ended = (doubt["why"] for doubt in result["unsure"])
    assert "a failure in cell 3" in failed and "before its last cell" in ended


@thorough
def test_accelerates_notebook_launcher_runs_rank_0(tmp_path):
    train = """
        import accelerate, torch
        def train():
            accelerator = accelerate.Accelerator()
            model = torch.nn.Linear(4096, 4096)
            model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
            while True:
                accelerator.backward(model(torch.ones(1, 4096).cuda()).sum())
                optimizer.step()
        accelerate.notebook_launcher(train, num_processes=2)
    """
    write(tmp_path / "train.ipynb", "import huggingface_hub as hub\nhub.notebook_login()", train)
    result = dry.report(tmp_path, "--gpu 2xt4", "train.ipynb")
    assert (result["verdict"], result["run"]["ranks"]) == ("fits", 2)
    assert result["job"].endswith("under DDP")
