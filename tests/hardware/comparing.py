"""Holds today's dryfit against what a card did. None of it needs a card or PyTorch."""

import dataclasses
import re
import statistics
import subprocess

import program
from conformance import compare


def as_a_user_asks(case, releases, folder):
    """The settings, with the card's usual range of memory outside PyTorch."""
    settings = compare.settings_of(case, releases, folder)
    return {name: value for name, value in settings.items() if name != "outside_memory"}


def plan_errors(case, releases, real, folder):
    """The plan's peaks over the card's, less one, and whether their traces are the same."""
    planned, events = compare.plan(case, releases, folder)
    peak = planned["peak"]
    errors = {key: peak[f"{key}_bytes"] / real[key] - 1 for key in ("allocated", "reserved")}
    if real["outside"]:
        usual = program.plan(**as_a_user_asks(case, releases, folder))["peak"]
        errors["device"] = usual["device_bytes"] / (real["reserved"] + real["outside"]) - 1
    return errors | {"trace": compare.digest_of_trace(events[: real["events"]]) == real["trace"]}


@dataclasses.dataclass
class Edge:
    verdict: str
    ran: bool
    refused: str | None = None  # the size, as PyTorch printed it
    same_request: bool = False
    explained: bool = False  # `explain` puts a tensor of that size first


def edge(case, releases, real, folder):
    asked = as_a_user_asks(case, releases, folder)
    planned = program.plan(**asked)
    if not real["oom"]:
        return Edge(planned["verdict"], ran=True)
    size, unit = re.search(r"Tried to allocate ([\d.]+) (\w+)", real["oom"]).groups()
    (folder / "log").write_text(real["oom"])
    named = program.report("explain", str(folder / "log"), **asked)["tensors"]

    def is_it(request):
        return f"{request / compare.UNITS[unit]:.2f}" == size

    return Edge(
        planned["verdict"],
        ran=False,
        refused=f"{size} {unit}",
        same_request=bool(planned["oom"]) and is_it(planned["oom"]["requested_bytes"]),
        explained=bool(named) and is_it(named[0]["bytes"]),
    )


def lever_costs(rows, releases, folder):
    """For each lever, the time of a step over the base's: (measured, as `fit` estimates it)."""
    seconds = {}
    for case, row in rows:
        flags = program.as_flags(as_a_user_asks(case, releases, folder))
        tool = [program.BUILD / "tests" / "step_time", *flags]
        estimated = float(subprocess.check_output(tool, env=program.OFFLINE))
        seconds[case.name] = statistics.median(row["real"]["seconds"]), estimated
    return {
        name: tuple(
            own / base for own, base in zip(both, seconds[name.partition("+")[0]], strict=True)
        )
        for name, both in seconds.items()
        if "+" in name
    }
