"""Tells from names what code that has not run would do."""

from __future__ import annotations

import dis
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))
NOT_THE_USERS = (
    "<frozen",
    "<eval_with_key",  # torch.fx's
    os.environ.get("DRYFIT_SCRATCH", OWN_FOLDER),  # where compilers put their code
    OWN_FOLDER,
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
)
SIGNS = {
    "evaluation": re.compile(
        r"eval|validat|predict|generate|infer|no_grad|(^|_)(test|val|valid)(_|$)", re.IGNORECASE
    ),
    "saving": re.compile(r"save|state_dict|merge_and_unload|push_to_hub", re.IGNORECASE),
}


def is_users(file: str) -> bool:
    return not file.startswith(NOT_THE_USERS) and "-packages/" not in file


def phases_named(names: Iterable[str]) -> set[str]:
    return {phase for name in names for phase, sign in SIGNS.items() if sign.search(name)}


def callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(OWN_FOLDER) and "/torch/" not in file:
            yield frame
        frame = frame.f_back


def phases_ahead(reached: set[str]) -> set[str]:
    """What the functions that are running now would still come to."""
    ahead: set[str] = set()
    for frame in callers():
        code = frame.f_code
        ahead |= phases_named(code.co_names) - reached
        if is_users(code.co_filename):
            later = (op.argval for op in dis.get_instructions(code) if op.offset > frame.f_lasti)
            ahead |= phases_named(
                name for name in later if isinstance(name, str) and name in code.co_names
            )
    return ahead
