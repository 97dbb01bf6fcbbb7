"""torch.compile and Triton under `dryfit run`. As a script, it records the bare figures again."""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

import dry
import program
import published_compiled
import vgpu
from dry import SCRIPTS
from sampling import sample, thorough

RECORD = Path(__file__).with_name("compiled_jobs.json")
RELEASES = {name: version(name) for name in ("torch", "triton")}
QUICK = ["triton_autotuner", "hooked_model", "graph_break", "function_and_optimizer"]
JOBS = [*QUICK, "recompiled_blocks", "whole_step", "flex", "cuda_graphs", "data_parallel"]


def figures_in(log):
    lines = (line.removeprefix("job ") for line in log.splitlines() if line.startswith("job "))
    return {name: figures for line in lines for name, figures in json.loads(line).items()}


def run_bare(jobs, folder):
    """With none of dryfit's Python, so Triton compiles and benchmarks every candidate."""
    env = vgpu.environment(vgpu.Card("NVIDIA A100 40GB", 40 << 30, 80, 108), Path(folder))
    env["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    command = [sys.executable, SCRIPTS / "compiled_jobs.py", *jobs]
    return figures_in(subprocess.check_output(command, env=env, text=True))


@pytest.mark.slow
@pytest.mark.parametrize("jobs", sample([QUICK, JOBS], 0), ids=["some", "all"])
def test_graphs_and_peaks_are_those_of_an_unwatched_run(tmp_path, jobs):
    record = json.loads(RECORD.read_text())
    bare = record["jobs"] if record["releases"] == RELEASES else run_bare(jobs, tmp_path)
    command = f"python {SCRIPTS}/compiled_jobs.py {' '.join(jobs)}"
    # Triton needs no C compiler, and the user's caches are left alone.
    cache = tmp_path / "cache"
    result = dry.report(
        tmp_path, "--gpu a100 --steps 99", command, CC="false", TORCHINDUCTOR_CACHE_DIR=str(cache)
    )
    assert figures_in(result["log"]) == {name: bare[name] for name in jobs}
    assert "torch_compile" not in dry.doubted(result) and not cache.exists()
    assert result["run"]["steps"] == (6 if jobs is QUICK else 17)


@pytest.mark.slow
def test_a_compiled_function_has_values_modules_and_phases(tmp_path):
    result = dry.report(tmp_path, "--gpu a100", f"python {SCRIPTS}/compiled_values.py")
    assert (result["verdict"], result["run"]["batches"]) == ("fits", [[1, 4096]])
    assert result["peak"]["phase"] == "backward" and "under bf16 autocast" in result["job"]
    assert dry.shares(result)["logits"] >= 4096 * 32768 * 2
    assert dry.shares(result, "modules")["mlp.*"] >= 2 * 4096 * 16384 * 2


FAILURES = {
    "InvalidCxxCompiler": "torch.compile(lambda x: x.sin(), fullgraph=True)(torch.ones(9))",
    "ZeroDivisionError": """
        def fail_in_backward(graph):
            return 1 / all("tangents" not in node.name for node in graph.nodes)
        torch._inductor.config.post_grad_custom_post_pass = fail_in_backward
        model.compile()
        """,
    "reads a size": """
        torch._dynamo.config.capture_scalar_outputs = True
        @torch.compile(fullgraph=True)
        def sized(counts):
            return torch.ones(counts.sum().item(), device="cuda")
        sized(torch.ones(9, dtype=torch.long).cuda())
        """,
}


@pytest.mark.slow
@thorough
@pytest.mark.parametrize("reason", FAILURES)
def test_what_cannot_be_compiled_here_is_unsure(tmp_path, reason):
    setup = "import torch._inductor.config\n"
    command = dry.script(tmp_path, dry.SETUP, setup, FAILURES[reason], "\n", dry.FOREVER)
    result = dry.report(tmp_path, "--gpu a100", command, CXX="no-such-compiler")
    assert (result["verdict"], dry.doubted(result)) == ("tight", ["torch_compile"])
    assert reason in result["unsure"][0]["why"]


@pytest.mark.slow
@thorough
def test_max_autotune_takes_atens_products_and_unaligned_ones_are_padded(tmp_path):
    checks = """
        from torch._inductor.utils import run_and_get_code
        product = torch.compile(lambda a, b: (a @ b).relu(), mode="max-autotune-no-cudagraphs")
        a, b = (torch.empty(4096, n, device="cuda", dtype=torch.bfloat16) for n in (4096, 4099))
        _, (code,) = run_and_get_code(product, a, b)
        assert "extern_kernels.mm" in code and "(4096, 4104)" in code, code
        """
    command = dry.script(tmp_path, dry.SETUP, checks, dry.FOREVER)
    assert dry.report(tmp_path, "--gpu a100", command)["verdict"] == "fits"


def test_the_page_holds_the_recorded_runs_and_they_are_within_the_target():
    page = (program.ROOT / "docs" / "compile.md").read_text()
    assert "\n".join(published_compiled.table()) in page
    runs = published_compiled.recorded()
    assert max(abs(published_compiled.error(run)) for run in runs) <= 0.05


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record = {"releases": RELEASES, "jobs": run_bare(JOBS, scratch)}
    RECORD.write_text(json.dumps(record, indent=1) + "\n")
