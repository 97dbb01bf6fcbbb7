"""The shipped programs against what the real libraries did with each type's seeded jobs."""

import os
import re
from unittest import mock

import pytest

from conformance.types import judging, settings, shipping, stored, with_images
from program import report

RELEASES, ROWS = stored.read()
SHIPPED = {path.stem: path.read_text() for path in sorted(shipping.PROGRAMS.glob("*.txt"))}
TABLE = re.findall(r"^\| `(\S+)` \|.*\| (\d+) of \d+ \|", shipping.PAGE.read_text(), re.MULTILINE)


def test_the_table_lists_what_is_shipped():
    assert [name for name, _ in TABLE] == sorted(SHIPPED)


def test_enough_is_shipped():
    assert len(SHIPPED) >= 150
    assert set(settings.COMMONEST.split()[:20]) <= SHIPPED.keys()
    assert sum(map(with_images.are_recorded, SHIPPED.values())) >= 10
    assert sum(map(len, SHIPPED.values())) <= 10_000_000


@pytest.mark.parametrize(("name", "conforming"), TABLE)
def test_no_job_of_a_shipped_type_is_planned_wrongly(name, conforming, tmp_path):
    takes_images = with_images.are_recorded(SHIPPED[name])
    rows = [row for row in stored.jobs(ROWS[name]) if takes_images or not with_images.has_them(row)]
    # This also puts a program in the place of a hand-written family.
    with mock.patch.dict(os.environ, DRYFIT_PROGRAMS=str(shipping.PROGRAMS)):
        outcomes = [judging.judge(row, RELEASES, tmp_path) for row in rows]
    assert [f"{x.row['name']}: {x}" for x in outcomes if x.result and not x.conforms] == []
    assert sum(x.conforms for x in outcomes) == int(conforming)


def test_the_programs_are_compiled_in():
    assert SHIPPED.keys() <= set(report("models")["model_types"])
