"""`dryfit run` on plain PyTorch: the report, its options, and the runs that get no verdict."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import dry
from dry import FOREVER, SETUP
from program import BUILD
from sampling import sample, thorough

pytestmark = pytest.mark.slow

MIB = 1 << 20


def test_a_plain_loop_stops_by_itself_and_is_attributed(tmp_path):
    script = """\
        import torch
        model = torch.nn.ModuleDict({"up": torch.nn.Linear(1024, 16384, bias=False)})
        model.forward = lambda x: model.up(x).relu()
        optimizer = torch.optim.AdamW(model.cuda().parameters(), fused=True)
        while True:
            model(torch.ones(8192, 1024).cuda()).sum().backward()
            optimizer.step()
            print("allocated", torch.cuda.max_memory_allocated())
    """
    (tmp_path / "job.pickle").write_text("an older one")
    flags = "--gpu t4 --snapshot job.pickle --force"
    result = dry.report(tmp_path, flags, dry.script(tmp_path, script))
    printed = re.findall(r"allocated (\d+)", result["log"])
    assert len(printed) == result["run"]["steps"] == 3
    assert "step 3 of 3" in result["log"]
    assert result["peak"]["allocated_bytes"] == int(printed[-1])
    assert result["parameters"] == {"total": 1 << 24, "trainable": 1 << 24}
    assert result["run"]["batches"] == [[8192, 1024]]
    expected = {
        "weights": 64,
        "gradients": 64,
        "optimizer state": 128,
        "activations": 512,
        "inputs": 32,
    }
    assert {name: dry.shares(result)[name] // MIB for name in expected} == expected
    assert 256 <= dry.shares(result, "modules")["up"] // MIB <= 264  # with cuBLAS's workspace
    assert dry.shares(result, "lines")["train.py:4"] == 64 * MIB
    assert dry.shares(result, "lines")["train.py:7"] // MIB == 128

    viewer = [sys.executable, "-m", "torch.cuda._memory_viz", "stats", tmp_path / "job.pickle"]
    assert "total_allocated" in subprocess.check_output(viewer, text=True)
    assert b"train.py" in (tmp_path / "job.pickle").read_bytes()


@pytest.mark.parametrize("conf", sample(["", "expandable_segments:True"], 0))
def test_a_job_that_does_not_fit_shows_its_death_and_its_whole_need(tmp_path, conf):
    command = dry.script(tmp_path, SETUP, "step()\nstep(1 << 18)\nstep(1 << 19)\n", FOREVER)
    result = dry.report(tmp_path, "--gpu 8GB", command, PYTORCH_CUDA_ALLOC_CONF=conf)
    assert result["verdict"] == "oom"
    expected = {"step": 2, "phase": "forward", "shape": [1 << 18, 4096], "line": "train.py:6"}
    assert {key: result["oom"][key] for key in expected} == expected
    assert result["oom"]["requested_bytes"] == 4096 * MIB
    assert result["peak"]["allocated_bytes"] > 16384 * MIB
    # The second step's blocks are too small for the third, unless segments can grow.
    assert (dry.shares(result)["fragmentation"] < 1024 * MIB) == bool(conf)


@thorough
def test_a_long_history_is_joined_from_parts(tmp_path):
    busy = """
        def busy():
            for _ in range(30_000):
                torch.empty(1, device="cuda")
            step(4096)
            print("allocated", torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
        while True: busy()
    """
    result = dry.report(tmp_path, "--gpu t4 --steps 4", dry.script(tmp_path, SETUP, busy))
    peak = result["peak"]
    assert f"allocated {peak['allocated_bytes']} {peak['reserved_bytes']}" in result["log"]
    assert result["run"]["steps"] == 4


@thorough
def test_skip_ahead_reaches_an_evaluation_that_does_not_fit(tmp_path):
    epochs = """
        for epoch in range(100):
            model.train()
            for _ in torch.utils.data.DataLoader(range(1_000_000)):
                step()
            model.eval()
            with torch.no_grad():
                model(torch.ones(1 << 19, 4096).cuda())
            torch.save(model.state_dict(), "last.pt")
            model.load_state_dict(torch.load("last.pt"))
    """
    command = dry.script(tmp_path, SETUP, epochs)
    late = dry.report(tmp_path, "--gpu t4 --skip_ahead", command)
    assert (late["verdict"], late["oom"]["phase"]) == ("oom", "evaluation")
    assert late["run"]["evaluation"] and late["run"]["saving"] and late["warnings"] == []


@thorough
def test_a_forked_worker_that_records_its_own_history_is_followed(tmp_path):
    work = SETUP + "torch.cuda.memory._record_memory_history(max_entries=5); step(); step()"
    script = f"""
        import multiprocessing, torch
        def work():
            exec({work!r}, {{}})
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    result = dry.report(tmp_path, "--gpu t4", dry.script(tmp_path, script))
    assert (result["run"]["steps"], dry.shares(result)["weights"]) == (2, 64 * MIB)


def test_the_text_report_follows_the_scripts_own_output(tmp_path):
    command = dry.script(tmp_path, SETUP, "print(sys.argv[1:])\n", FOREVER)
    done = dry.run(tmp_path, "--gpu t4", command + " --json --help")
    assert done.returncode == 0
    assert done.stdout.startswith("['--json', '--help']\n\nFits: ")
    assert "Run on the virtual GPU: 3 steps." in done.stdout


def test_the_environments_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    assert (
        "customised"
        in dry.run(tmp_path, "--gpu t4", "python -c pass", PYTHONPATH=str(tmp_path)).stdout
    )


@pytest.mark.parametrize(
    ("gpu", "script", "message"),
    sample(
        [
            ("t4", "import torch; torch.ones(8).sum()", "never touched the GPU"),
            ("t4", SETUP + "model(torch.ones(4096).cuda())", "never took an optimizer step"),
            (
                "t4",
                SETUP + "try: torch.cuda.Event(interprocess=True).ipc_handle()\n"
                "except RuntimeError: pass\n" + FOREVER,
                "not emulated: cudaIpcGetEventHandle",
            ),
            (
                "t4",
                SETUP + "import ctypes; ctypes.CDLL(None).cudaDeviceReset()\n" + FOREVER,
                "not emulated: cudaDeviceReset",
            ),
        ],
        0,
        1,
        2,
    ),
    ids=["no-gpu", "no-step", "caught-call", "call-found-on-the-stack"],
)
def test_what_cannot_be_judged_is_named(tmp_path, gpu, script, message):
    done = dry.run(tmp_path, f"--gpu {gpu} --json", dry.script(tmp_path, script))
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@thorough
def test_a_statically_linked_runtime_is_named(tmp_path):
    archive = next(
        Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib/libcudart_static.a"), None
    )
    if archive is None:
        pytest.skip("this CUDA wheel has no static runtime")
    source = "int cudaFree(void*); int launch(void) { return cudaFree(0); }"
    link = [
        "cc",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-xnone",
        archive,
        "-lstdc++",
        "-o",
        tmp_path / "my_kernels.so",
    ]
    subprocess.run(link, input=source, text=True, check=True)
    call = "import ctypes; ctypes.CDLL('./my_kernels.so').launch()\n"
    done = dry.run(tmp_path, "--gpu t4", dry.script(tmp_path, SETUP, call, FOREVER))
    assert done.returncode == 2
    assert "my_kernels.so has a statically linked CUDA runtime" in done.stderr


def test_a_cpu_only_pytorch_is_named(tmp_path):
    # All that is read of such a build. Installing one would double the size of the environment.
    (tmp_path / "torch.py").write_text("__version__ = '2.9.0+cpu'\nclass version: cuda = None")
    done = dry.run(tmp_path, "--gpu t4", dry.script(tmp_path, "import torch"))
    assert done.returncode == 2
    assert "(2.9.0+cpu) is CPU-only" in done.stderr


def test_a_python_that_ignores_its_environment_is_stopped(tmp_path):
    dry.script(tmp_path, SETUP, FOREVER)
    done = dry.run(tmp_path, "--gpu t4", "python -I train.py")
    assert done.returncode == 2
    assert "-I, -E or -S" in done.stderr


def test_the_scripts_own_failure_passes_through(tmp_path):
    done = dry.run(
        tmp_path, "--gpu t4 --json", dry.script(tmp_path, SETUP, "step()\nraise KeyError('mine')")
    )
    assert (done.returncode, done.stdout) == (3, "")
    assert re.search(r'Traceback.*train.py", line \d+.*KeyError: .mine', done.stderr, re.S)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gpu t4", "put the command after --"),
        ("-- python", "--gpu is missing"),
        ("--gpu t4 --step 2 -- python", "Did you mean --steps?"),
        ("--gpu t4 --steps 0 -- python", "cannot be '0'"),
        ("--gpu t4 --snapshot no/such/folder -- python", "cannot write"),
        ("--gpu t4 -- no-such-python", "cannot run 'no-such-python'"),
    ],
)
def test_bad_input_exits_with_2(words, message):
    done = subprocess.run([BUILD / "dryfit", "run", *words.split()], capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_snapshot_replaces_no_file_unasked(tmp_path):
    command = dry.script(tmp_path, "print('ran')")
    done = dry.run(tmp_path, "--gpu t4 --snapshot train.py", command)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--force" in done.stderr
    assert (tmp_path / "train.py").read_text() == "print('ran')"


@pytest.mark.parametrize(("ending", "status"), [("timeout", 3), ("interrupt", 130)])
def test_no_process_and_no_file_is_left_behind(tmp_path, ending, status):
    stubborn = """
        import os, signal, subprocess, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        print(os.getpid(), daemon.pid, os.environ["DRYFIT_SCRATCH"])
        time.sleep(600)
    """
    flags = "--gpu t4 --timeout 3" if ending == "timeout" else "--gpu t4"
    command = dry.command_for(flags, dry.script(tmp_path, stubborn))
    with subprocess.Popen(
        command, cwd=tmp_path, env=dry.environment(tmp_path), stdout=subprocess.PIPE, text=True
    ) as dryfit:
        *pids, scratch = dryfit.stdout.readline().split()
        if ending == "interrupt":
            dryfit.send_signal(signal.SIGINT)
        assert dryfit.wait(60) == status
    assert not any(os.path.exists(path) for path in [scratch, *(f"/proc/{pid}" for pid in pids)])


@pytest.mark.parametrize(
    "ending, sign", sample([("ratio = 1 / loss", "failed"), ("while not loss: pass", "timeout")], 0)
)
def test_a_failure_after_a_made_up_value_names_its_line(tmp_path, ending, sign):
    first = SETUP.count("\n") + 1
    body = f"torch.ones(1).cuda().item()\nloss = model(model.weight[0]).sum().item()\n{ending}\n"
    flags = "--gpu t4 --timeout 30" if sign == "timeout" else "--gpu t4"
    done = dry.run(tmp_path, flags, dry.script(tmp_path, SETUP, body))
    message = " ".join(done.stderr.split())
    assert done.returncode == 3 and sign in message
    assert f'train.py", line {first + 2}' in message  # the stack
    assert "dryfit may be the cause" in message and f"value at train.py:{first + 1}." in message


def test_pytorchs_own_error_ends_at_the_scripts_line(tmp_path):
    body = """
        assert torch.ones(2000, 2000, dtype=torch.bool).float().nonzero().size(0) == 4_000_000
        model(torch.ones(4096))
    """
    done = dry.run(tmp_path, "--gpu t4", dry.script(tmp_path, SETUP, body))
    assert done.returncode == 3 and "on the same device" in done.stderr
    assert "truth.py" not in done.stderr and "may be the cause" not in done.stderr
