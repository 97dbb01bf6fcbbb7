"""Starts processes on a bare virtual GPU: one that really fills up, and that nothing watches."""

import contextlib
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from program import BUILD, ROOT


@dataclass(frozen=True)
class Card:
    name: str
    capacity: int
    capability: int  # 8.6 is 86
    multiprocessors: int
    outside: int = 0  # bytes in use before PyTorch asks for any
    count: int = 1

    def variables(self) -> dict[str, str]:
        """What the preloaded library reads, at its first CUDA call."""
        return {f"DRYFIT_VGPU_{key.upper()}": str(value) for key, value in asdict(self).items()}


def environment(card: Card, scratch: Path) -> dict[str, str]:
    """This process's environment, changed so that a child runs on `card`.

    Compiled kernels go under `scratch`: autotuning sees false timings, which must not reach the
    user's caches.
    """
    aliases = str(scratch / "driver")
    os.makedirs(aliases, exist_ok=True)
    for name in ("libcuda.so", "libcuda.so.1", "libnvidia-ml.so", "libnvidia-ml.so.1"):
        with contextlib.suppress(FileExistsError):
            Path(aliases, name).symlink_to(BUILD / "runtime" / "libdryfit_vgpu.so")

    def prepended(variable: str, entry: str) -> str:
        return os.pathsep.join(filter(None, [entry, os.environ.get(variable)]))

    return {
        **os.environ,
        # LD_PRELOAD cannot hold a path with a space, so the loader finds it by name.
        "LD_PRELOAD": prepended("LD_PRELOAD", "libcuda.so.1"),
        "LD_LIBRARY_PATH": prepended("LD_LIBRARY_PATH", aliases),
        "PYTHONPATH": prepended("PYTHONPATH", str(ROOT / "python")),
        "USE_HUB_KERNELS": "NO",  # Transformers would download and run code
        "TRITON_LIBCUDA_PATH": aliases,
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "PYTORCH_KERNEL_CACHE_PATH": str(scratch),
        **card.variables(),
    }
