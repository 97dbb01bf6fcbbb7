"""Writes down what PyTorch's own record lacks: who made each allocation, and what it holds.

Allocations are numbered in order, on each device. src/run/record.h describes the files.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import json
import os
import pickle
import sys
import threading
import time
from array import array
from types import FrameType
from typing import Any, NamedTuple

import torch

from dryfit.run import channel, job
from dryfit.run.signs import OWN_FOLDER, is_users
from dryfit.values import has_memory, storage_address

# PyTorch hands its history over as Python objects, at about 2 kB an allocation.
ALLOCATIONS_IN_A_PART = 50_000
PASS_THROUGH = (
    OWN_FOLDER,
    "/torch/overrides.py",
    "/torch/nn/functional.py",
    "/torch/_tensor.py",
    "/accelerate/hooks.py",
)


class _File(NamedTuple):
    is_users: bool
    works: bool  # it does more than pass a call on
    explains: bool  # a model's or a trainer's source, or an optimizer's


@functools.cache  # by name, since a code object of Dynamo's keeps its graph's weights alive
def _kind_of(file: str) -> _File:
    works = not any(part in file for part in PASS_THROUGH)
    of_library = "-packages/" in file and ("/torch/" not in file or "/torch/optim/" in file)
    return _File(is_users(file), works, works and (of_library or is_users(file)))


class Journal:
    def __init__(self) -> None:
        library = ctypes.CDLL(None)
        self.allocations = ctypes.c_int64.in_dll(library, "dryfit_allocations")
        self._devices = range(int(os.environ["DRYFIT_VGPU_COUNT"]))
        counts = ctypes.c_int64 * len(self._devices)
        self._allocations_on = counts.in_dll(library, "dryfit_allocations_on")
        self._observed = ctypes.c_int.in_dll(library, "dryfit_observed")
        self._peak_on_host = library.dryfit_peak_on_host
        self._peak_on_host.restype = ctypes.c_size_t

        # A script that records its own history would cut this one short.
        self._record_history = torch.cuda.memory._record_memory_history
        torch.cuda.memory._record_memory_history = lambda *_, **__: None

        self.pid = 0  # of the process that uses the GPU, until its record is written
        self.phase = "loading"
        self.step = 0
        self.facts: dict[str, Any] = {}  # for the record, beside those that `write` is given
        self._thread = threading.local()
        self._accounted = 0
        self._accounted_on = [0 for _ in self._devices]
        self._started = 0.0
        self._step_lines: set[str] = set()
        self._words = {"": 0}
        self._spans = array("q")
        self._tensors = array("q")
        self._parts: list[str] = []
        self._part_start = 0

    @property
    def module(self) -> str:
        """That is running. Autograd has a thread for each device, and they run at once."""
        return getattr(self._thread, "module", "")

    @module.setter
    def module(self, name: str) -> None:
        self._thread.module = name

    def start_history(self) -> None:
        self._started = self._started or time.monotonic()
        stacks = "alloc" if channel.WANTS_SNAPSHOT else None
        self._record_history(context=stacks, stacks="python")
        self.pid = os.getpid()
        self._observed.value = 1

    def _word(self, text: str) -> int:
        return self._words.setdefault(text, len(self._words))

    def _caller(self, frame: FrameType | None) -> tuple[str, str, str]:
        """The innermost of each: line of the user's, line that explains, and file that works."""
        source = file = ""
        while frame:
            code = frame.f_code
            if code.co_filename.startswith("<") and frame.f_back:  # made by exec, and on no disk
                frame = frame.f_back
                continue
            kind = _kind_of(code.co_filename)
            if not file and kind.works:
                file = code.co_filename
            if not source and kind.explains:
                source = f"{code.co_filename}:{frame.f_lineno}"
            if kind.is_users:
                return f"{code.co_filename}:{frame.f_lineno}", source, file
            frame = frame.f_back
        return "", source, file

    def account(self, op: str = "", weight_elements: int = 0) -> None:
        """Gives the allocations since the last call to `op`, or to no operator."""
        if self._accounted == self.allocations.value:
            return
        line, source, file = self._caller(sys._getframe())
        if not line:  # a thread that works for the main one, as autograd's does
            # No variable may hold that frame. It may be this one, and the cycle would keep tensors.
            main = threading.main_thread().ident or 0
            line, outer_source, _ = self._caller(sys._current_frames().get(main))
            source = source or outer_source
        words = [*map(self._word, (self.phase, op, self.module, line, source or file, file))]
        for device in self._devices:
            first, count = self._accounted_on[device], self._allocations_on[device]
            if first != count:
                self._accounted_on[device] = count
                place = device, first, self._accounted
                self._spans.extend((*place, self.step, weight_elements, *words))
        self._accounted = self.allocations.value

    def note_step(self) -> None:
        self._step_lines.add(self._caller(sys._getframe())[0])

    def label(self, tensor: Any, role: str = "", module: str = "") -> None:
        tensor = getattr(tensor, "_local_tensor", tensor)
        if hasattr(tensor, "__tensor_flatten__"):  # such as torchao's quantised state
            for name in tensor.__tensor_flatten__()[0]:
                self.label(getattr(tensor, name), role, module)
        if isinstance(tensor, torch.Tensor) and tensor.is_cuda and has_memory(tensor):
            shape = " ".join(map(str, tensor.shape))
            words = map(self._word, (role, module, str(tensor.dtype), shape))
            device = tensor.get_device()
            place = device, self._allocations_on[device], storage_address(tensor)
            self._tensors.extend((*place, *words))

    def _write_history(self) -> None:
        self._parts.append(f"{os.getpid()}-{len(self._parts)}.pickle")
        with open(os.path.join(channel.SCRATCH, self._parts[-1]), "wb") as file:
            pickle.dump(torch.cuda.memory._snapshot(), file)

    def bound_history(self) -> None:
        """Moves a long history to disk. A snapshot for the user has to stay whole."""
        if (
            self.allocations.value - self._part_start < ALLOCATIONS_IN_A_PART
            or channel.WANTS_SNAPSHOT
        ):
            return
        # A tensor that the collector freed between two parts would be in neither.
        collects = gc.isenabled()
        gc.disable()
        self._write_history()
        self._record_history(enabled=None)
        self.start_history()
        if collects:
            gc.enable()
        self._part_start = self.allocations.value

    def write(self, facts: dict[str, Any]) -> None:
        if os.getpid() != self.pid or self.allocations.value == 0:
            return
        self.pid = 0
        self.account()
        with open("/proc/self/status") as status:
            resident = next(int(row.split()[1]) for row in status if row.startswith("RssAnon"))
        self._write_history()
        facts = {
            **facts,
            **self.facts,
            "length_cap": job.length_cap(),
            "step_lines": [*map(self._word, self._step_lines)],
            "words": list(self._words),
            "allocations": [*self._allocations_on],
            "seconds": [self._started, time.monotonic()],
            "history": self._parts,
            "host_tensor_bytes": self._peak_on_host(),
            "host_resident_bytes": resident * 1024,
        }
        stem = os.path.join(channel.SCRATCH, str(os.getpid()))
        for name, rows in (("spans", self._spans), ("tensors", self._tensors)):
            with open(f"{stem}.{name}", "wb") as table:
                rows.tofile(table)
        with open(f"{stem}.part", "w") as record:  # the process may be ended at any moment
            json.dump(facts, record)
        os.rename(f"{stem}.part", f"{stem}.record")
