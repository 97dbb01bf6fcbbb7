"""Writes down what PyTorch's own record lacks: who made each allocation, and what it holds.

Allocations are numbered in order. src/run/record.h describes the files.
"""

from __future__ import annotations

import ctypes
import json
import os
import pickle
import sys
import threading
from array import array
from types import CodeType, FrameType
from typing import Any

import torch

from dryfit.run import channel
from dryfit.run.signs import OWN_FOLDER, is_users
from dryfit.values import has_memory, storage_address

# PyTorch hands its history over as Python objects, at about 2 kB an allocation.
ALLOCATIONS_IN_A_PART = 50_000
PASS_THROUGH = (OWN_FOLDER, "/torch/overrides.py", "/torch/nn/functional.py", "/torch/_tensor.py")


class Journal:
    def __init__(self) -> None:
        library = ctypes.CDLL(None)
        self.allocations = ctypes.c_int64.in_dll(library, "dryfit_allocations")
        self._observed = ctypes.c_int.in_dll(library, "dryfit_observed")
        self._peak_on_host = library.dryfit_peak_on_host
        self._peak_on_host.restype = ctypes.c_size_t

        # A script that records its own history would cut this one short.
        self._record_history = torch.cuda.memory._record_memory_history
        torch.cuda.memory._record_memory_history = lambda *_, **__: None

        self.pid = 0  # of the process that uses the GPU, until its record is written
        self.phase = "loading"
        self.step = 0
        self.module = ""
        self._accounted = 0
        self._words = {"": 0}
        self._spans = array("q")
        self._tensors = array("q")
        self._files: dict[CodeType, tuple[bool, bool]] = {}
        self._parts: list[str] = []
        self._part_start = 0

    def start_history(self) -> None:
        stacks = "alloc" if channel.WANTS_SNAPSHOT else None
        self._record_history(context=stacks, stacks="python")
        self.pid = os.getpid()
        self._observed.value = 1

    def _word(self, text: str) -> int:
        return self._words.setdefault(text, len(self._words))

    def _caller(self, frame: FrameType | None) -> tuple[str, str]:
        """The innermost line of the user's, and the innermost file that does any work."""
        innermost = ""
        while frame:
            code = frame.f_code
            if code not in self._files:
                file = code.co_filename
                self._files[code] = is_users(file), not any(part in file for part in PASS_THROUGH)
            users, works = self._files[code]
            innermost = innermost or (code.co_filename if works else "")
            if users:
                return f"{code.co_filename}:{frame.f_lineno}", innermost
            frame = frame.f_back
        return "", innermost

    def account(self, op: str = "", weight_elements: int = 0) -> None:
        """Gives the allocations since the last call to `op`, or to no operator."""
        if self._accounted == self.allocations.value:
            return
        line, file = self._caller(sys._getframe())
        if not line:  # a thread that works for the main one, as autograd's does
            line, _ = self._caller(sys._current_frames().get(threading.main_thread().ident or 0))
        words = map(self._word, (self.phase, op, self.module, line, file))
        self._spans.extend((self._accounted, self.step, weight_elements, *words))
        self._accounted = self.allocations.value

    def label(self, tensor: Any, role: str = "", module: str = "") -> None:
        tensor = getattr(tensor, "_local_tensor", tensor)
        if isinstance(tensor, torch.Tensor) and tensor.is_cuda and has_memory(tensor):
            shape = " ".join(map(str, tensor.shape))
            words = map(self._word, (role, module, str(tensor.dtype), shape))
            self._tensors.extend((self.allocations.value, storage_address(tensor), *words))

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
        self._write_history()
        self._record_history(enabled=None)
        self.start_history()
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
            "words": list(self._words),
            "allocations": self.allocations.value,
            "history": self._parts,
            "host_tensor_bytes": self._peak_on_host(),
            "host_resident_bytes": resident * 1024,
        }
        for name, rows in (("spans", self._spans), ("tensors", self._tensors)):
            with open(os.path.join(channel.SCRATCH, name), "wb") as table:
                rows.tofile(table)
        with open(os.path.join(channel.SCRATCH, "record.json"), "w") as record:
            json.dump(facts, record)
