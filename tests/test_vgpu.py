"""The virtual GPU, under the real CUDA build of PyTorch."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import nvidia
import pytest

import vgpu
from program import ROOT

pytestmark = pytest.mark.slow

CARD = vgpu.Card("Test GPU", 8 << 30, 86, 46, outside=1 << 30)


def run(script, scratch, **variables):
    """Runs a script, whose own assertions are the test."""
    path = scratch / "script.py"
    prelude = "import pytest, torch\nfrom dryfit import values\nvalues.install()\nGIB = 1 << 30\n"
    path.write_text(prelude + textwrap.dedent(script))
    env = vgpu.environment(CARD, scratch) | variables
    done = subprocess.run([sys.executable, path], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_layouts_agree_with_nvidias_headers(tmp_path):
    abi = ROOT / "src" / "vgpu" / "abi.h"
    forms = {
        "device_prop": "offsetof(cudaDeviceProp, {})",
        "func_attributes": "offsetof(cudaFuncAttributes, {})",
        "device_attr": "cudaDevAttr{}",
    }
    claims = []
    for space, body in re.findall(r"namespace (\w+) \{\n(inline[^}]+)\}", abi.read_text()):
        for name in re.findall(r"(\w+) =", body):
            theirs = "sizeof(cudaDeviceProp)" if name == "size" else forms[space].format(name)
            claims.append(f"static_assert(dryfit::vgpu::{space}::{name} == {theirs});")
    assert len(claims) > 40
    source = "\n".join(["#include <driver_types.h>", f'#include "{abi}"', *claims])
    headers = Path(nvidia.__path__[0]) / "cu13" / "include"
    command = ["c++", "-std=c++20", "-fsyntax-only", "-xc++", f"-I{headers}", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("conf", ["", "expandable_segments:True"])
def test_the_card_fills_up_with_pytorchs_own_message(tmp_path, conf):
    script = """
        import resource
        card = torch.cuda.get_device_properties(0)
        assert (card.name, card.major, card.minor) == ("Test GPU", 8, 6)
        assert torch.cuda.mem_get_info() == (7 * GIB, 8 * GIB)
        held = torch.zeros(6 * GIB, dtype=torch.uint8, device="cuda")
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 2.00 GiB.* 8.00 GiB"):
            torch.empty(2 * GIB, dtype=torch.uint8, device="cuda")
        del held
        torch.cuda.empty_cache()
        assert torch.cuda.mem_get_info()[0] == 7 * GIB
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 << 20  # KiB
    """
    run(script, tmp_path, PYTORCH_CUDA_ALLOC_CONF=conf)


def test_small_integer_tensors_have_true_values(tmp_path):
    script = """
        from torch.utils.checkpoint import checkpoint
        mask = torch.tensor([[1, 1, 0], [1, 1, 1]]).cuda()
        assert mask.sum(-1).tolist() == [2, 3] and not mask.bool().all()
        assert torch.arange(4, device="cuda").flip(0).cumsum(0).tolist() == [3, 5, 6, 6]
        assert mask.nonzero().shape == (5, 2)
        x = torch.randn(2, 3, 7, device="cuda", requires_grad=True)
        assert x[mask == 1].shape == (5, 7)

        seen = []
        def block(x):
            seen.append(int((mask + 1).sum()))
            return x.sin()
        loss = checkpoint(block, x, use_reentrant=False).sum()
        loss.backward()
        assert seen == [11, 11] and loss.item() == 0
    """
    run(script, tmp_path)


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
