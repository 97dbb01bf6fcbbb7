"""Will this fine-tuning job fit on that GPU, and what is the cheapest change that makes it?

`dryfit run` imports this package as a script starts, so each part loads only when it is used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dryfit.applying import apply
    from dryfit.callback import FitCheck
    from dryfit.planning import fit, plan
    from dryfit.results import DoesNotFit, Fix, Fixes, Plan

__all__ = ["DoesNotFit", "FitCheck", "Fix", "Fixes", "Plan", "apply", "fit", "plan"]
_HOMES = {"apply": "applying", "FitCheck": "callback", "fit": "planning", "plan": "planning"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'dryfit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dryfit.{_HOMES.get(name, 'results')}"), name)
