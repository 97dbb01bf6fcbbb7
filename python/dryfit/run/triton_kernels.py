"""Launches Triton's kernels without compiling them, since they would do nothing anyway.

Autotuners still benchmark, briefly, because their buffers are real. All timings are equal here, so
where a choice moves memory it is made for them, towards more.
"""

from __future__ import annotations

import ctypes
import importlib
import inspect
from types import SimpleNamespace
from typing import Any

from dryfit.run import triton_writes
from dryfit.run.patches import Function, after_import, around

# As getDeviceProperties in Triton's driver.c names each CUdevice_attribute.
DEVICE_ATTRIBUTES = {
    "max_shared_mem": 97,
    "max_num_regs": 12,
    "multiprocessor_count": 16,
    "warpSize": 10,
    "sm_clock_rate": 13,
    "mem_clock_rate": 36,
    "mem_bus_width": 37,
}
# One round of a benchmark allocates what each of them does.
SHORTEST_BENCHMARK = {
    "warmup": 0,
    "rep": 0,
    "estimation_iters": 1,
    "memory_warmup_iters": 0,
    "benchmark_iters": 1,
}


def _nothing(*_: Any, **__: Any) -> None:
    pass


class _Kernel:
    """Stands for Triton's CompiledKernel and for Inductor's launcher."""

    n_regs = 1  # callers divide by it, to size a persistent grid
    n_spills = shared = 0
    function = packed_metadata = cache_hash = None
    __call__ = run = launch_metadata = _init_handles = _nothing

    def __init__(self, name: str, config: Any = None) -> None:
        self.name = self.hash = name
        self.config = config
        self.metadata = SimpleNamespace(name=name, shared=1, num_warps=4, num_ctas=1)

    def __getitem__(self, grid: Any) -> _Kernel:
        return self


def _shorten(owner: Any, name: str) -> None:
    signature = inspect.signature(getattr(owner, name))
    rounds = {key: n for key, n in SHORTEST_BENCHMARK.items() if key in signature.parameters}

    @around(owner, name)
    def benchmark(original: Function, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.arguments.update(rounds)
        return original(*call.args, **call.kwargs)


@after_import("triton.runtime.jit")
def _launches(module: Any) -> None:
    @around(module.JITFunction, "run")
    def run(_: Function, kernel: Any, /, *args: Any, **kwargs: Any) -> _Kernel:
        if not kwargs.get("warmup"):
            triton_writes.note(kernel, args, kwargs)
        return _Kernel(kernel.__name__)


@after_import("triton.testing")
def _benchmarks(module: Any) -> None:
    _shorten(module, "do_bench")


@after_import("triton.runtime.driver")
def _driver(_: Any) -> None:
    """Triton would build this with a C compiler. It runs the back end's file without importing."""
    backends = importlib.import_module("triton.backends").backends

    def attribute(number: int, device: int) -> int:
        value = ctypes.c_int()
        ctypes.CDLL(None).cuDeviceGetAttribute(ctypes.byref(value), number, device)
        return value.value

    def properties(_: Any, device: int) -> dict[str, int]:
        return {name: attribute(number, device) for name, number in DEVICE_ATTRIBUTES.items()}

    def build_for(self: Any, name: str) -> Any:
        build(self)
        return object.__getattribute__(self, name)

    utilities = backends["nvidia"].driver.__init__.__globals__["CudaUtils"]
    build, utilities.__init__ = utilities.__init__, _nothing
    utilities.get_device_properties = properties
    utilities.__getattr__ = build_for


@after_import("torch._inductor.runtime.triton_heuristics")
def _inductors_launches(module: Any) -> None:
    @around(module.CachingAutotuner, "precompile")
    def precompile(_: Function, tuner: Any, *args: Any, **kwargs: Any) -> None:
        if not tuner.launchers:
            tuner.launchers = [_Kernel(tuner.fn.__name__, tuner.configs[0])]

    @around(module.CachingAutotuner, "run")
    def run(_: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        triton_writes.note(tuner.fn, args, kwargs)
        if "_dryfit_tuned" in vars(tuner):
            return
        tuner._dryfit_tuned = True
        tuner.precompile()
        if len(tuner.configs) > 1 or tuner.inductor_meta.get("coordinate_descent_tuning"):
            rest = {key: kwargs[key] for key in kwargs.keys() - {"stream", "benchmark_run"}}
            tuner.bench(tuner.launchers[0], *args, **rest)


@after_import("torch._inductor.runtime.benchmarking")
def _inductors_benchmarks(module: Any) -> None:
    if hasattr(module, "InductorBenchmarker"):
        _shorten(module.InductorBenchmarker, "benchmark_gpu")


@after_import("torch._inductor.async_compile")
def _no_workers(module: Any) -> None:
    """Each would import PyTorch, and have nothing to do."""
    module.AsyncCompile.warm_pool = staticmethod(_nothing)
    module.AsyncCompile.use_process_pool = staticmethod(_nothing)


@after_import("torch._inductor.codecache", "triton.runtime.cache", "triton.compiler.compiler")
def _own_cache_keys(module: Any) -> None:
    """No entry is shared with real runs. It also spares seconds of hashing the libraries."""
    for name, key in (("torch_key", b"dryfit"), ("triton_key", "dryfit")):
        if hasattr(module, name):
            around(module, name)(lambda _, key=key: key)


@after_import("torch._inductor.fx_passes.pad_mm")
def _padding_wins(module: Any) -> None:
    """A product of unaligned matrices may be faster on padded copies, which take memory."""
    module._skip_do_bench_times = True


@after_import("torch._inductor.select_algorithm")
def _first_choice_wins(module: Any) -> None:
    """It is ATen's where there is one, and then no epilogue is fused to save its result."""

    @around(module.AlgorithmSelectorCache, "__call__")
    def select(
        original: Function, cache: Any, name: str, choices: list[Any], *args: Any, **kwargs: Any
    ) -> Any:
        valid = [choice for choice in choices if choice is not None]
        # A lone choice would not be benchmarked.
        return original(cache, name, valid[:1] * min(len(valid), 2), *args, **kwargs)
