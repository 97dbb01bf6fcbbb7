"""The virtual GPU, under the real CUDA build of PyTorch."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import vgpu
from program import ROOT
from sampling import sample, thorough

pytestmark = pytest.mark.slow

CARD = vgpu.Card("Test GPU", 8 << 30, 86, 46, outside=1 << 30)
PRELUDE = """
import pytest, torch
from dryfit import values
values.install(mode := values.Values())
GIB = 1 << 30
"""


def run(script, scratch, **variables):
    """Runs a script, whose own assertions are the test."""
    path = scratch / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(script))
    env = vgpu.environment(CARD, scratch) | variables
    done = subprocess.run([sys.executable, path], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_layouts_agree_with_nvidias_headers():
    abi = ROOT / "src" / "vgpu" / "abi.h"
    cuda = torch.version.cuda.split(".")[0]
    forms = {  # by where the name is declared: how dryfit spells it, and how NVIDIA does
        "namespace device_prop": ("device_prop::{}", "offsetof(cudaDeviceProp, {})"),
        "struct PropLayout": (f"kCuda{cuda}Layout.{{}}", "offsetof(cudaDeviceProp, {})"),
        "namespace func_attributes": ("func_attributes::{}", "offsetof(cudaFuncAttributes, {})"),
        "namespace device_attr": ("device_attr::{}", "cudaDevAttr{}"),
    }
    claims = []
    for scope, (ours, theirs) in forms.items():
        body = abi.read_text().split(scope + " {")[1].split("}")[0]
        for name in re.findall(r"(?:size_t|int) (\w+)", body):
            truth = "sizeof(cudaDeviceProp)" if name == "size" else theirs.format(name)
            claims.append(f"static_assert(dryfit::vgpu::{ours.format(name)} == {truth});")
    assert len(claims) > 40
    source = "\n".join(["#include <driver_types.h>", f'#include "{abi}"', *claims])
    packages = Path(torch.__file__).parents[1]
    # Triton has the part of the headers that the runtime's own wheel lacks.
    folders = [*packages.glob("nvidia/cu*/include"), packages / "triton/backends/nvidia/include"]
    command = ["c++", "-std=c++20", "-fsyntax-only", "-xc++", *(f"-I{f}" for f in folders), "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("conf", ["", "expandable_segments:True"])
def test_the_card_fills_up_with_pytorchs_own_message(tmp_path, conf):
    script = """
        card = torch.cuda.get_device_properties(0)
        assert (card.name, card.major, card.minor) == ("Test GPU", 8, 6)
        assert torch.cuda.mem_get_info() == (7 * GIB, 8 * GIB)
        held = torch.zeros(6 * GIB, dtype=torch.uint8, device="cuda")
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 2.00 GiB.* 8.00 GiB"):
            torch.empty(2 * GIB, dtype=torch.uint8, device="cuda")
        del held
        torch.cuda.empty_cache()
        assert torch.cuda.mem_get_info()[0] == 7 * GIB
        # This program's own peak. getrusage's starts at the size of the process that forked it.
        peak = next(row for row in open("/proc/self/status") if row.startswith("VmHWM"))
        assert int(peak.split()[1]) < 2 << 20  # KiB
    """
    run(script, tmp_path, PYTORCH_CUDA_ALLOC_CONF=conf)


@pytest.mark.parametrize("seeds", sample(["0 150", "150 5000"], 0))
def test_chains_of_operators_give_what_the_cpu_gives(tmp_path, seeds):
    command = [sys.executable, ROOT / "tests" / "scripts" / "operator_chains.py", *seeds.split()]
    subprocess.run(command, env=vgpu.environment(CARD, tmp_path), check=True)


def test_what_depends_on_weights_is_guessed_validly(tmp_path):
    script = """
        from dryfit.values import guesses
        scores = torch.nn.Linear(4, 8).cuda()(torch.ones(64, 4).cuda())
        assert scores.sum().item() == 0
        chosen = scores.topk(2).indices.flatten()
        assert chosen.bincount().tolist() == chosen.int().histc(8, 0, 7).tolist() == [16] * 8
        assert scores.argsort(0)[:, 0].sort().values.tolist() == list(range(64))
        assert scores.repeat_interleave(torch.full((64,), 3).cuda(), 0).shape == (192, 8)
        assert torch.stack([scores.sum(), scores.new_tensor(7)]).tolist() == [0, 7]
        assert torch.distributions.Categorical(scores.softmax(-1)).sample().max() < 8

        # A mask may be expanded far beyond what is computed, in backward too.
        large = scores.repeat(1, 10_000)
        mask = (torch.arange(64, device="cuda") < 5)[:, None].expand_as(large)
        source = large[:5].detach().requires_grad_()
        large.masked_scatter(mask, source).sum().backward()
        assert large[mask].numel() == source.grad.numel() == 5 * 80_000

        for tensor in (scores, large[:20], large):
            assert tensor.isfinite().all() and not tensor.isnan().any()
        guesses.token = 11
        assert large.softmax(-1).multinomial(1).unique().tolist() == [11]
        assert large.multinomial(3)[0].tolist() == [0, 1, 2]
        assert not mode.guessed_a_shape
        assert len(scores[scores > 0]) == 0 and mode.guessed_a_shape

        table = torch.nn.Embedding(9, 4, sparse=True).cuda()
        table(torch.tensor([1, 1, 2]).cuda()).sum().backward()
        assert 2 <= table.weight.grad.coalesce()._nnz() <= 3

        # An error that the script catches keeps no tensor alive.
        import contextlib, gc
        gc.disable()
        held = torch.cuda.memory_allocated()
        with contextlib.suppress(RuntimeError):
            torch.ones(3, device="cuda") + torch.ones(4, device="cuda")
        assert torch.cuda.memory_allocated() == held

        # What a freed block held does not show in the next one.
        del chosen
        assert not any(scores.long().flatten().sum(0, keepdim=True).tolist())
        assert not any((scores.flatten()[:128] * 2).double().tolist())
    """
    run(script, tmp_path)


@thorough
def test_the_profiler_runs(tmp_path):
    script = """
        with torch.profiler.profile() as profile:
            torch.ones(8, device="cuda").sum()
        assert "aten::sum" in profile.key_averages().table()
    """
    run(script, tmp_path)


@thorough
def test_managed_memory_and_triton_take_nothing_from_the_allocator(tmp_path):
    script = """
        import bitsandbytes, triton, triton.language as tl
        paged = bitsandbytes.functional.get_paged(16 * GIB, dtype=torch.uint8)
        assert paged.numel() == 16 * GIB and torch.cuda.memory_allocated() == 0

        @triton.jit
        def double(pointer, SIZE: tl.constexpr):
            at = pointer + tl.arange(0, SIZE)
            tl.store(at, 2 * tl.load(at))

        x = torch.empty(1024, device="cuda")
        assert double[(1,)](x, 1024).metadata.target.arch == 86
        assert torch.cuda.max_memory_allocated() == 4096
    """
    run(script, tmp_path)


@thorough
def test_the_validation_script_compares_both_sides(tmp_path):
    """The bare virtual GPU stands in for the real card, so the two must agree."""
    command = [sys.executable, ROOT / "scripts" / "validate_hardware.py", tmp_path / "results.json"]
    card = vgpu.Card("NVIDIA A100-SXM4-40GB", 40 << 30, 80, 108, outside=1 << 29)
    subprocess.run(
        [*command, "--only", "expandable"], env=vgpu.environment(card, tmp_path), check=True
    )
    job = json.loads((tmp_path / "results.json").read_text())["jobs"]["expandable"]
    assert job["real"]["allocated_bytes"] == job["virtual"]["allocated_bytes"]
    assert (job["real"]["context_bytes"], len(job["real"]["step_seconds"])) == (1 << 29, 3)
