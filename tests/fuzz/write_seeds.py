"""Writes a few inputs for each fuzz target to start from, into the folder that it is given."""

import pickle
import re
import shutil
import sys
from pathlib import Path

folder = Path(sys.argv[1])
for target in ("log", "snapshot", "program"):
    (folder / target).mkdir(parents=True, exist_ok=True)

# The unit tests have a message of each form.
source = (Path(__file__).parents[1] / "unit" / "log_test.cpp").read_text()
for number, text in enumerate(re.findall(r'"(.{20,}?)"[,;]', re.sub(r'"\s+"', "", source))):
    (folder / "log" / f"seed{number}").write_text(text.replace("\\n", "\n"))

frames = [{"filename": "train.py", "line": 3, "name": "forward"}]
step = [("alloc", 0), ("alloc", 1), ("free_requested", 0), ("free_completed", 0)]
history = [
    {"action": action, "addr": 512 * (2 * n + place), "size": 512, "stream": 0, "frames": frames}
    for n in range(4)
    for action, place in step
]
history.append({"action": "oom", "size": 1 << 30, "device_free": 0, "frames": frames})
blocks = [{"size": 512, "requested_size": 500, "state": "active_allocated", "frames": frames}]
segments = [{"device": 0, "address": 1 << 20, "total_size": 2 << 20, "blocks": blocks}]
for protocol in (2, 4):
    snapshot = {"segments": segments, "device_traces": [history]}
    (folder / "snapshot" / f"seed{protocol}").write_bytes(pickle.dumps(snapshot, protocol))

# Most lines of a shipped program never run in one job, so a change to it seldom shows. The toy has
# each kind of statement on its path.
shutil.copy(Path(__file__).with_name("toy_program.txt"), folder / "program")
programs = (Path(__file__).parents[2] / "data" / "programs").glob("*.txt")
for program in sorted(programs, key=lambda file: file.stat().st_size)[:4]:
    shutil.copy(program, folder / "program")
