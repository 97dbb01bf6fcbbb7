"""Keeps the lines at which the script last read a made-up value, in case it then fails."""

from __future__ import annotations

import os

from dryfit.run import channel, signs

KEPT = 3

_lines: list[str] = []  # the latest first


def note_caller() -> None:
    frame = next(signs.callers(), None)
    if frame is None:
        return  # autograd's thread
    line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    if _lines[:1] != [line]:
        _lines[:] = [line, *(earlier for earlier in _lines if earlier != line)][:KEPT]
        with open(os.path.join(channel.SCRATCH, "guesses"), "w", errors="replace") as file:
            print(*_lines, sep="\n", file=file)
