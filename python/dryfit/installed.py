"""Says what this Python could record, in milliseconds: `python -m dryfit.installed MODEL_TYPE`.

It prints the release of Transformers, "torch" if PyTorch is there, and "type" if Transformers has
the model type. Importing either would take seconds. src/store/recorder.cpp reads the line.
"""

from __future__ import annotations

import importlib.util
import re
import sys
from pathlib import Path


def facts(model_type: str) -> list[str]:
    spec = importlib.util.find_spec("transformers")
    if spec is None or spec.origin is None:
        return []
    start = Path(spec.origin)
    found = re.findall(r'^__version__ = "(.+)"', start.read_text(encoding="utf-8"), re.M)[:1]
    if importlib.util.find_spec("torch") is not None:
        found.append("torch")
    mappings = (start.parent / "models/auto").glob("*.py")
    if any(f'"{model_type}"' in file.read_text(encoding="utf-8").lower() for file in mappings):
        found.append("type")
    return found


if __name__ == "__main__":
    print(*facts(sys.argv[1]))
