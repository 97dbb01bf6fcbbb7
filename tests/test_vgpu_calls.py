"""The calls of NVIDIA's libraries that the virtual GPU stands in for."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vgpu
from dry import SCRIPTS
from program import BUILD, ROOT

pytestmark = pytest.mark.slow

CARD = vgpu.Card("Test GPU", 8 << 30, 86, 46, outside=1 << 30, count=2)
PACKAGES = next(Path(entry) for entry in sys.path if Path(entry, "torch").is_dir())
NVIDIAS = re.compile(
    r"(__cuda|cu[A-Z]|cuda[A-Z]|cu(blas|dnn|fft|pti|rand|solver|sparse)|nv(ml|rtc|jpeg))\w*"
)

# These reach NVIDIA's own library, and need no card there.
LEFT_TO_THE_HOST = re.compile(
    r"__cuda(Unregister|Register|Init)\w+|nvrtc\w+|\w+Get(Last)?(ErrorString|ResultString|Property)"
    r"|\w+Get(Cudart)?Version|cuptiGetCallbackName|cuptiActivityGet(Next|NumDropped)Records?"
)
# These take what only a refused call would have made.
BEHIND = {
    "cudaLibraryLoadData": r"cudaLibrary\w+|cudaKernelSetAttributeForDevice",
    "cudnnCreateConvolutionDescriptor": r"cudnn\w*Convolution\w+",
    "cudnnCreateFilterDescriptor": r"cudnn\w+Filter(Nd)?Descriptor",
    "cudnnCreateActivationDescriptor": r"cudnn\w+ActivationDescriptor",
    "cudnnCreatePoolingDescriptor": r"cudnn\w*Pooling\w+",
    "cusparseSpGEMM_createDescr": r"cusparseSpGEMM\w+|cusparseSpMatGetSize",
    "cusparseScsrgeam2_bufferSizeExt": r"cusparse.csrgeam2\w*",
    "cusparseSpSM_createDescr": r"cusparseSpSM\w+",
    "cusparseSpSV_createDescr": r"cusparseSpSV\w+",
    "cusparseCreateBsrsm2Info": r"cusparse\w+[Bb]srsm2\w+",
    "cusparseCreateBsrsv2Info": r"cusparse\w+[Bb]srsv2\w+",
    "cusparseLtInit": r"cusparseLt\w+",
    "nvjpegCreateSimple": r"nvjpeg\w+",
    "cuptiGetDeviceId": r"cupti(Event|Metric|SetEvent)\w+",
    "cuFileHandleRegister": r"cuFile\w+",
}


def symbols(kind, *files):
    listing = subprocess.check_output(["nm", "-Dj", f"--{kind}-only", *files], text=True)
    return {line.partition("@")[0] for line in listing.split()}


def output(arguments, env):
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_call_that_is_linked_is_emulated_or_refused():
    patterns = ["torch/lib/lib*.so", "torchvision/*.so", "bitsandbytes/*_cuda1[23]*.so"]
    files = [file for pattern in patterns for file in PACKAGES.glob(pattern)]
    linked = set(
        filter(NVIDIAS.fullmatch, symbols("undefined", *files) - symbols("defined", *files))
    )
    assert len(linked) > 400
    refused = (ROOT / "src" / "vgpu" / "refused.cpp").read_text()
    assert [call for call in BEHIND if f"NOT_EMULATED({call})" not in refused] == []
    excused = re.compile("|".join([LEFT_TO_THE_HOST.pattern, *BEHIND.values()]))
    missing = linked - symbols("defined", BUILD / "runtime" / "libdryfit_vgpu.so")
    assert sorted(call for call in missing if not excused.fullmatch(call)) == []


def test_library_operators_give_the_shapes_that_the_cpu_does(tmp_path):
    assert output([SCRIPTS / "library_calls.py"], vgpu.environment(CARD, tmp_path)) == ""


def test_estimates_hold_what_the_real_libraries_ask_for(tmp_path):
    script, notes = SCRIPTS / "workspace_sizes.py", tmp_path / "notes"
    libraries = [next(PACKAGES.glob(f"nvidia/*/lib/lib{n}.so.*")) for n in ("cudnn", "cusolver")]
    folders = os.pathsep.join(map(str, PACKAGES.glob("nvidia/*/lib")))
    no_card = {"LD_LIBRARY_PATH": folders, "CUDA_VISIBLE_DEVICES": ""}
    real = json.loads(output([script, *libraries], os.environ | no_card))
    env = vgpu.environment(CARD, tmp_path) | {"DRYFIT_VGPU_NOTES": str(notes)}
    virtual = json.loads(output([script, "preloaded", "preloaded"], env))

    rows = [[int(word) for word in line.split()[-3:]] for line in notes.read_text().splitlines()]
    for case, sizes in real.items():
        typical = virtual[case]["workspace"]
        low, _, high = next(row for row in rows if row[1] == typical)
        assert low <= sizes["workspace"] <= high, case
        if case.startswith("rnn"):
            assert virtual[case]["weights"] == sizes["weights"], case
            assert virtual[case]["reserve"] == pytest.approx(sizes["reserve"], abs=1024), case


def test_nvml_and_the_drivers_bindings_describe_each_card(tmp_path):
    script = """if True:
        import ctypes as c
        nvml = c.CDLL("libnvidia-ml.so.1")
        assert nvml.cudaMalloc(c.byref(c.c_void_p()), c.c_size_t(2 << 30)) == 0
        card, name, memory = c.c_void_p(), c.create_string_buffer(96), (c.c_uint64 * 3)()
        for index in range(2):
            assert nvml.nvmlDeviceGetHandleByIndex_v2(index, c.byref(card)) == 0
            nvml.nvmlDeviceGetName(card, name, 96)
            nvml.nvmlDeviceGetMemoryInfo(card, memory)
            print(name.value.decode(), *(size >> 30 for size in memory))
        assert nvml.nvmlDeviceGetHandleByIndex_v2(2, c.byref(card)) != 0
        from cuda.bindings import driver
        print(driver.cuDeviceTotalMem(0)[1] >> 30)
    """
    env = vgpu.environment(CARD, tmp_path) | {"CUDA_VISIBLE_DEVICES": "1"}
    assert output(["-c", script], env).splitlines() == ["Test GPU 8 8 0", "Test GPU 8 5 3", "8"]


def test_enumerators_agree_with_nvidias_headers():
    abi = ROOT / "src" / "vgpu" / "abi.h"
    claims = []
    for scope, prefix in [("data_type", "CUDA_"), ("cudnn", "CUDNN_")]:
        body = abi.read_text().split(f"namespace {scope} {{")[1].split("}")[0]
        for name in re.findall(r"int (\w+)", body):
            claims.append(f"static_assert(dryfit::vgpu::{scope}::{name} == {prefix}{name});")
    assert len(claims) > 30
    includes = ["#include <cudnn.h>", "#include <library_types.h>", f'#include "{abi}"']
    folders = [*PACKAGES.glob("nvidia/cu*/include"), PACKAGES / "triton/backends/nvidia/include"]
    command = ["c++", "-std=c++20", "-fsyntax-only", "-xc++", *(f"-I{f}" for f in folders), "-"]
    done = subprocess.run(
        command, input="\n".join(includes + claims), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
