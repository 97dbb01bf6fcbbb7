"""How the recorder puts its own functions in the place of a library's."""

from __future__ import annotations

import functools
from typing import Any

from dryfit.record.scope import Current


def replace(owner: Any, **members: Any) -> None:
    for name, member in members.items():
        setattr(owner, name, member)


def when_recording(owner: Any, name: str, replacement: Any) -> None:
    real = getattr(owner, name)

    def either(*args: Any, **kwargs: Any) -> Any:
        return (real if Current.run is None else replacement)(*args, **kwargs)

    setattr(owner, name, functools.update_wrapper(either, real, updated=()))
