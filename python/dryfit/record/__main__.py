"""Records the programs of model types from the installed Transformers. It needs no GPU."""

from __future__ import annotations

import argparse
import copy
import gc
import json
import logging
import os
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import transformers

from dryfit.record import (
    calls,
    configs,
    entries,
    images,
    modules,
    regions,
    torch_functions,
    writing,
)
from dryfit.record.exploration import Exploration
from dryfit.record.scope import Unrecordable

MOST_RUNS = 150
MOST_SECONDS = 120  # for one of many types, which may hang


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m dryfit.record", description=__doc__)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--out", type=Path, help="one program, from the config.json files given")
    where.add_argument(
        "--folder", type=Path, help="a program for each model type given, or for all"
    )
    parser.add_argument("--seeds", type=Path, help="has further configs, as TYPE/NAME.json")
    parser.add_argument("--trust_remote_code", action="store_true")
    parser.add_argument("--runs", type=int, default=MOST_RUNS, help="at most, for each type")
    parser.add_argument("--verbose", action="store_true", help="with tracebacks")
    parser.add_argument("sources", nargs="*")
    return parser.parse_args()


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def load(written: dict[str, Any], remote_folder: str | None = None) -> Any:
    remote = written.get("auto_map", {}).get("AutoConfig") if remote_folder else None
    if remote and remote_folder:
        cls: Any = transformers.dynamic_module_utils.get_class_from_dynamic_module(
            remote, remote_folder
        )
    elif written.get("model_type") in transformers.CONFIG_MAPPING:
        cls = transformers.CONFIG_MAPPING[written["model_type"]]
    else:
        version = transformers.__version__
        raise Unrecordable(f"Transformers {version} has no type {written.get('model_type')!r}")
    return cls.from_dict(copy.deepcopy(written))


def reason(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if "modeling_" in each.filename][-1:]
    where = "".join(f" ({Path(each.filename).name}:{each.lineno})" for each in own)
    kind = "" if isinstance(error, Unrecordable) else f"{type(error).__name__}: "
    return f"{kind}{' '.join(str(error).split())[:200]}{where}"


def record(
    seeds: list[Any], written: list[Any], arguments: argparse.Namespace, remote_folder: str | None
) -> str:
    classes = entries.of_config(seeds[0], remote_folder)
    if not classes:
        raise Unrecordable("it has no class that predicts tokens or classifies a text")
    start = time.process_time()
    found = Exploration(seeds, classes, any_config=not written)
    found.record(arguments.runs)
    if arguments.verbose:
        for error in found.failures:
            traceback.print_exception(error)
        say("\n".join([*found.conflicts, *(f"unrolled: {each}" for each in found.unrolled)]))
    if not any(entry.facts for entry in classes):
        raise found.failures[0]
    text = writing.program_text(found, written)
    seconds = time.process_time() - start
    left = "".join(f"; one failed: {reason(error)}" for error in found.failures[:1])
    say(f"{seeds[0].model_type}: {found.runs} runs, {len(text)} bytes, {seconds:.1f} s{left}")
    return text


def all_types() -> list[str]:
    names = [name for name, task in entries.AUTO_CLASSES.items() if task != "seq-cls"]
    return sorted(
        {
            kind
            for name in names
            for kind in getattr(transformers, name)._model_mapping._model_mapping
        }
    )


def record_type(kind: str, arguments: argparse.Namespace) -> None:
    files = sorted((arguments.seeds / kind).glob("*.json")) if arguments.seeds else []
    seeds, failures = [], []
    for written in [*(json.loads(file.read_text()) for file in files), {"model_type": kind}]:
        try:
            seeds.append(load(written))
        except Exception as error:  # some types have no default config
            failures.append(error)
    if not seeds:
        raise failures[0]
    (arguments.folder / f"{kind}.txt").write_text(record(seeds, [], arguments, None))


def record_each(arguments: argparse.Namespace) -> bool:
    """Each in a fork, so that a program does not depend on those before it."""
    arguments.folder.mkdir(parents=True, exist_ok=True)
    gc.freeze()
    failed = 0
    for kind in arguments.sources or all_types():
        if os.fork() == 0:
            signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
            try:
                record_type(kind, arguments)
            except Exception as error:
                say(f"{kind}: cannot be recorded: {reason(error)}")
                os._exit(1)
            os._exit(0)
        status = os.wait()[1]
        if os.WIFSIGNALED(status):
            say(f"{kind}: cannot be recorded: {signal.strsignal(os.WTERMSIG(status))}")
        failed += status != 0
    return failed == 0


def record_files(arguments: argparse.Namespace) -> bool:
    files = [Path(source) for source in arguments.sources]
    remote_folder = str(files[0].parent) if arguments.trust_remote_code else None
    written = [json.loads(file.read_bytes()) for file in files]
    try:
        seeds = [load(each, remote_folder) for each in written]
        arguments.out.write_text(record(seeds, written, arguments, remote_folder))
    except Exception as error:
        say(reason(error))
        return False
    return True


def install() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(logging.CRITICAL)
    for part in (torch_functions, configs, modules, calls, regions, images):
        part.install()


def main() -> None:
    arguments = parse_arguments()
    install()
    sys.exit(0 if (record_each if arguments.folder else record_files)(arguments) else 1)


if __name__ == "__main__":
    main()
