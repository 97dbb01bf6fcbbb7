"""Fills the folder in which the programs run."""

import shutil
from pathlib import Path

HERE = Path(__file__).parent


def write(folder):
    for part in ("scripts", "recipes"):
        shutil.copytree(HERE / part, folder, dirs_exist_ok=True)
    stamp = folder / "written"
    sources = "".join((HERE / name).read_text() for name in ("models.py", "data.py"))
    if not stamp.exists() or stamp.read_text() != sources:
        from programs import data, models  # they import PyTorch

        models.write_all(folder)
        data.write_all(folder)
        stamp.write_text(sources)
