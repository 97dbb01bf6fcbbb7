"""Keeps the lines at which the script last read a made-up value, in case it then fails."""

from __future__ import annotations

import os
import sys
from types import FrameType

from dryfit.run import channel
from dryfit.run.signs import OWN_FOLDER

KEPT = 3

_lines: list[str] = []  # the latest first


def note_caller() -> None:
    frame: FrameType | None = sys._getframe()
    while frame and any(part in frame.f_code.co_filename for part in (OWN_FOLDER, "/torch/")):
        frame = frame.f_back
    if frame is None:
        return  # autograd's thread
    line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    if _lines[:1] != [line]:
        _lines[:] = [line, *(earlier for earlier in _lines if earlier != line)][:KEPT]
        with open(os.path.join(channel.SCRATCH, "guesses"), "w", errors="replace") as file:
            print(*_lines, sep="\n", file=file)
