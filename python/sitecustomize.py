"""Python imports this at start-up, which is how `dryfit run` enters an unmodified script."""

import importlib.machinery
import importlib.util
import os
import sys

if "DRYFIT_RUN" in os.environ:
    import dryfit.run

    dryfit.run.start()

# The environment may have a module of this name too, which this one hides.
_elsewhere = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _elsewhere)
if _hidden and _hidden.loader and not os.path.samefile(str(_hidden.origin), __file__):
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
