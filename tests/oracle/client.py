"""Runs jobs through the real libraries, on the virtual GPU."""

import json
import os
import subprocess
import sys

import vgpu
from program import ROOT


def version_settings(releases):
    return {f"{name}_version": releases[name] for name in ("transformers", "torch")}


class Oracle:
    def __init__(self, scratch, *, packages=None):
        """`packages` is a folder of libraries that replace the pinned ones."""
        unused = vgpu.Card("replaced by each job's", 1 << 30, 80, 1)
        env = vgpu.environment(unused, scratch)
        paths = [packages, ROOT / "python", ROOT / "tests"]
        env["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
        env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # looking for a GPU must not forbid the fork
        env["PYTHONHASHSEED"] = "0"
        env["HF_HUB_OFFLINE"] = "1"
        env["OMP_NUM_THREADS"] = "1"
        self.server = subprocess.Popen(
            [sys.executable, "-m", "oracle.server"],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.releases = json.loads(self.server.stdout.readline())
        self.versions = version_settings(self.releases)

    def run(self, folder, job, card):
        """Trains the model in `folder`, leaves snapshot.pickle there, and returns the peaks."""
        request = {"job": job, "card": card.variables()}
        (folder / "request.json").write_text(json.dumps(request))
        (folder / "result.json").unlink(missing_ok=True)
        print(folder, file=self.server.stdin, flush=True)
        if not self.server.stdout.readline():
            raise RuntimeError("the oracle's server stopped")
        if not (folder / "result.json").exists():
            raise RuntimeError(f"the job failed:\n{(folder / 'log.txt').read_text()[-3000:]}")
        return json.loads((folder / "result.json").read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.communicate()
