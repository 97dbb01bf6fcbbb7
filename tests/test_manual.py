"""The docs say what the program does."""

import json
import re

import pytest

from manual import PAGES, SHOWN, is_dry_run, output_of
from program import ROOT

COMMANDS = [
    pytest.param(
        command, output, id=f"{page.name}-{number}", marks=[pytest.mark.slow] * is_dry_run(command)
    )
    for page in PAGES
    for number, (command, output) in enumerate(SHOWN.findall(page.read_text()))
]


@pytest.mark.parametrize(("command", "output"), COMMANDS)
def test_the_output_in_the_docs_is_real(command, output):
    measured = r"Host memory: about .*"  # a process's size, which varies
    real, shown = (re.sub(measured, "", text) for text in (output_of(command), output))
    assert real == shown, "`make docs` brings it up to date"


def keys_of(value):
    if isinstance(value, dict):
        return set(value) | keys_of(list(value.values()))
    return {key for item in value for key in keys_of(item)} if isinstance(value, list) else set()


def test_every_key_of_their_json_is_described():
    described = set(
        re.findall(r"\w+", " ".join(re.findall("`.*?`", (ROOT / "docs/json.md").read_text())))
    )
    for command in (shown.values[0] for shown in COMMANDS):
        if "--help" not in command and not is_dry_run(command):
            as_json = re.sub(r"dryfit \w+", r"\g<0> --json", command, count=1)
            assert keys_of(json.loads(output_of(as_json))) <= described, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]
