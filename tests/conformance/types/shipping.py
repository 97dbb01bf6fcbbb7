"""Copies the programs that conform into data/programs/, and writes the table of types."""

import os
import re
import shutil
from dataclasses import dataclass
from unittest import mock

from conformance.types import judging, stored
from program import ROOT

PROGRAMS = ROOT / "data" / "programs"
PAGE = ROOT / "docs" / "model-types.md"
FEWEST = 2  # jobs that must conform

INTRODUCTION = """# Model types

`make architectures` writes this page. [support.md](support.md#recorded-types) says how a
type is checked.

Of the {types} causal, image-text-to-text, masked and sequence-to-sequence types of Transformers
{release}, **{shipped} are shipped**. Of their {jobs} jobs, {conforming} conform and {refused} are
refused as outside what was recorded; {whole} types have no such refusal.
All figures are from the virtual GPU, with batches of text.

## Shipped

The errors are the largest in peak allocated memory.

| type | classes | jobs that conform | one card | sharded |
|---|---|--:|--:|--:|
"""
LEFT_OUT = """
## Left out

A config of one of these is [recorded on the spot](recording.md), if that can be done.

| type | why |
|---|---|
"""


@dataclass
class Verdict:
    name: str
    outcomes: list[judging.Outcome]
    why_not: str = ""

    @property
    def conforming(self):
        return [outcome for outcome in self.outcomes if outcome.conforms]


def verdict(name, rows, releases, programs, scratch):
    """A refusal is no wrong answer, so a type may have some. One miss leaves it out."""
    if not stored.jobs(rows):
        return Verdict(name, [], f"Transformers cannot train it on text: {rows[0]['why']}")
    if not (programs / f"{name}.txt").exists():
        return Verdict(name, [], "the recorder cannot follow it")
    with mock.patch.dict(os.environ, DRYFIT_PROGRAMS=str(programs)):
        outcomes = [judging.judge(row, releases, scratch) for row in stored.jobs(rows)]
    judged = Verdict(name, outcomes)
    failed = [x for x in outcomes if x.result and not x.conforms]
    if not failed and len(judged.conforming) < FEWEST:
        failed = [x for x in outcomes if not x.conforms]
        judged.why_not = "too few of its jobs run in Transformers"
    if failed:
        text = str(failed[0]).replace(f"{scratch}/", "").replace(f"{programs}/", "")
        judged.why_not = f"job `{failed[0].row['name']}`: {text.replace(str(scratch), 'MODEL')}"
    return judged


def worst(outcomes):
    return f"{max(abs(x.result.error('allocated')) for x in outcomes):.2%}" if outcomes else ""


def shipped_row(judged):
    good = judged.conforming
    classes = dict.fromkeys(x.row["config"]["architectures"][0] for x in good)
    heads = [re.sub(r".*?(For|LMHead|WithLM)", r"\1", name) for name in classes]
    alone = worst([x for x in good if "num_processes" not in x.settings])
    sharded = worst([x for x in good if "num_processes" in x.settings])
    cells = [", ".join(heads), f"{len(good)} of {len(judged.outcomes)}", alone, sharded]
    return f"| `{judged.name}` | {' | '.join(cells)} |\n"


def left_out_row(judged):
    why = re.sub(r"([|<\[*])", r"\\\1", judged.why_not)
    return f"| `{judged.name}` | {why[:150].rstrip(chr(92))}{'…' * (len(why) > 150)} |\n"


def page(verdicts, releases):
    shipped = [judged for judged in verdicts if not judged.why_not]
    jobs = sum(len(judged.outcomes) for judged in shipped)
    conforming = sum(len(judged.conforming) for judged in shipped)
    text = INTRODUCTION.format(
        types=len(verdicts),
        release=releases["transformers"],
        shipped=len(shipped),
        jobs=jobs,
        conforming=conforming,
        refused=jobs - conforming,
        whole=sum(judged.conforming == judged.outcomes for judged in shipped),
    )
    text += "".join(map(shipped_row, shipped)) + LEFT_OUT
    return text + "".join(left_out_row(judged) for judged in verdicts if judged.why_not)


def ship(programs, releases, by_type, scratch):
    verdicts = [verdict(name, rows, releases, programs, scratch) for name, rows in by_type.items()]
    shutil.rmtree(PROGRAMS, ignore_errors=True)
    PROGRAMS.mkdir()
    shipped = [judged.name for judged in verdicts if not judged.why_not]
    for name in shipped:
        shutil.copy(programs / f"{name}.txt", PROGRAMS)
    PAGE.write_text(page(verdicts, releases))
    return shipped
