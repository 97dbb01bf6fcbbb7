"""Compares `plan` with the stored results of a type's jobs."""

import json
import shlex
import subprocess
from dataclasses import dataclass

import program
from conformance import compare
from conformance.jobs import Case


@dataclass
class Outcome:
    row: dict
    settings: dict
    result: compare.Comparison | None = None
    refusal: str = ""

    @property
    def conforms(self):
        return self.result is not None and self.result.conforms

    @property
    def command(self):
        return shlex.join(["build/dryfit", "plan", *program.as_flags(self.settings)])

    def __str__(self):
        if not self.result:
            return f"refused: {self.refusal}"
        text = (
            f"{self.result.error('allocated'):+.2%} (reserved {self.result.error('reserved'):+.1%})"
        )
        if "parameters" in self.result.misses:
            text += f", counts {self.result.planned['parameters']}"
            text += f" for {self.result.measured['parameters']}"
        return text

    def parting(self, keep):
        """Where the traces part, if the folder `keep` has the real one."""
        planned = compare.large_events(*program.as_flags(self.settings))
        planned = planned[: self.row["measured"]["events"]]
        if compare.digest_of_trace(planned) == self.row["measured"]["trace"]:
            return None
        path = keep / f"{self.row['name']}.json"
        if not path.exists():
            return "the traces differ"
        real = [(tuple(key), label) for key, label in json.loads(path.read_text())]
        return compare.first_parting(planned, real) or f"dryfit stops after {len(planned)} events"


def judge(row, releases, folder):
    case = Case(row["name"], row["config"], row["gpu"], row["settings"], same_events=False)
    settings = compare.settings_of(case, releases, folder)
    try:
        planned = program.plan(**settings, suggest_fix=False)
    except (ValueError, subprocess.TimeoutExpired) as error:
        return Outcome(row, settings, refusal=" ".join(str(error).split()) or "dryfit crashed")
    # The libraries ran with no limit, so the outcome on the card is not compared.
    measured = row["measured"] | {"refused": None}
    result = compare.Comparison(case, planned | {"verdict": "fits"}, measured, same_trace=False)
    return Outcome(row, settings, result)
