"""Records a program from each job's own config, as dryfit does for a type that is not shipped."""

import argparse
import gc
import json
import os
import signal

from conformance.types import stored

SECONDS = 30  # of CPU time for a job, since some hang


def folder_of(row, programs):
    return programs / "jobs" / row["name"]


def record(rows, programs):
    from transformers import PreTrainedConfig

    from dryfit.record import __main__ as recorder

    recorder.install()
    gc.freeze()
    for row in stored.jobs(rows):
        folder = folder_of(row, programs)
        folder.mkdir(parents=True, exist_ok=True)
        config, program = folder / "config.json", folder / f"{row['type']}.txt"
        config.write_text(json.dumps(PreTrainedConfig._decode_special_floats(row["config"])))
        program.unlink(missing_ok=True)
        options = {"runs": recorder.MOST_RUNS, "trust_remote_code": False, "verbose": False}
        if os.fork() == 0:
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            recorder.record_files(argparse.Namespace(sources=[config], out=program, **options))
            os._exit(0)
        os.wait()
