"""Records the cases that are new, and shows where the rules part from PyTorch."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import vgpu
from operators import cases
from operators.simulated import Tool
from program import ROOT


def run_in_pytorch(wanted):
    """Its release, and the outcomes by text. Cases after one that crashes it are missing."""
    with tempfile.TemporaryDirectory() as scratch:
        env = vgpu.environment(cases.CARDS["a100"], Path(scratch))
        env["PYTHONPATH"] += os.pathsep + str(ROOT / "tests")
        env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # looking for a GPU must not forbid the fork
        env["OMP_NUM_THREADS"] = "1"
        command = [sys.executable, "-m", "operators.real"]
        texts = json.dumps([case.text for case in wanted])
        printed = subprocess.check_output(command, env=env, input=texts, text=True)
    release, *rows = map(json.loads, printed.splitlines())
    return release, {text: outcomes for text, *outcomes in rows}


def record(names, again):
    known = {name: cases.read_record(name) for name in names}
    new = [case for n in names for case in cases.read(n) if again or case.text not in known[n][1]]
    release, fresh = run_in_pytorch(new) if new else (None, {})
    for name, (earlier, outcomes) in known.items():
        assert again or not new or earlier in (None, release), f"{name} needs --again"
        outcomes |= fresh
        kept = {c.text: outcomes[c.text] for c in cases.read(name) if c.text in outcomes}
        cases.write_record(name, release or earlier, kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=cases.files(), help="files of cases/")
    parser.add_argument("-k", default="", metavar="TEXT", help="show only cases that contain it")
    parser.add_argument("--again", action="store_true", help="record every case")
    parser.add_argument("--most", type=int, default=20, help="mismatches to show")
    arguments = parser.parse_args()
    record(arguments.names, arguments.again)
    results = []
    with Tool() as tool:
        for name in arguments.names:
            recorded = cases.read_record(name)[1]
            chosen = [case for case in cases.read(name) if arguments.k in case.text]
            results += [tool.mismatch(case, recorded.get(case.text)) for case in chosen]
    mismatches = [result for result in results if result]
    print(*mismatches[: arguments.most], f"{len(mismatches)} of {len(results)} differ", sep="\n")
    return bool(mismatches)


sys.exit(main())
