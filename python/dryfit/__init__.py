"""Will this fine-tuning job fit on that GPU, and what is the cheapest change that makes it?

`dryfit run` imports this package as a script starts, so each part loads only when it is used.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dryfit.applying import apply
    from dryfit.callback import FitCheck
    from dryfit.planning import fit, plan
    from dryfit.results import DoesNotFit, Doubt, Fix, Fixes, Plan

__all__ = ["DoesNotFit", "Doubt", "FitCheck", "Fix", "Fixes", "Plan", "apply", "fit", "plan"]
_HOMES = {"apply": "applying", "FitCheck": "callback", "fit": "planning", "plan": "planning"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'dryfit' has no attribute {name!r}")
    # Under `dryfit run` this is the command's own copy, and _core is in the installed one.
    __path__[:] = pkgutil.extend_path(__path__, __name__)
    return getattr(importlib.import_module(f"dryfit.{_HOMES.get(name, 'results')}"), name)
