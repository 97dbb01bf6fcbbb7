"""What a program makes of a config.json with keys missing, against Transformers' own class."""

import copy
import json
import random
import re
import subprocess

import pytest

from conformance.types import sections, shipping, stored
from dryfit.record.conventions import SCALED_ROPES
from program import BUILD, ROOT

CATALOG = [row["config"] for row in json.loads((ROOT / "data" / "models.json").read_text())]
ROWS = stored.read()[1]
THINNED = 6  # configs for each type
ABSENT = object()


def thinned(config, rng):
    config = copy.deepcopy(config)
    for section in list(sections.every(config)):
        plain = [key for key, x in section.items() if not sections.is_section(key, x)]
        for key in plain:
            if key != "model_type" and rng.random() < 0.15:
                del section[key]
    return config


def configs_of(name):
    rng = random.Random(name)
    real = [config for config in CATALOG if config["model_type"] == name]
    drawn = [row["config"] for row in stored.jobs(ROWS[name])]
    return [{"model_type": name}, *real, *(thinned(rng.choice(drawn), rng) for _ in range(THINNED))]


def keys_read(text):
    models = text[text.index("\nunit ") :]
    return sorted(set(re.findall(r"(?<![\w\])$.])((?:\.[a-z_]\w*)+)", models)))


def look_up(value, path):
    for key in path.split(".")[1:]:
        value = value.get(key, ABSENT) if isinstance(value, dict) else getattr(value, key, ABSENT)
    value = None if value is ABSENT else value
    return "linear" if path.endswith("rope_type") and value in SCALED_ROPES else value


def differences(path):
    import transformers

    written = configs_of(path.stem)
    lines = "".join(json.dumps(config) + "\n" for config in written)
    tool = [BUILD / "tests" / "derive_config", path]
    derived = subprocess.run(tool, input=lines, text=True, capture_output=True, check=True).stdout
    keys = keys_read(path.read_text())
    for config, ours in zip(written, map(json.loads, derived.splitlines()), strict=True):
        try:
            real = transformers.CONFIG_MAPPING[path.stem].from_dict(copy.deepcopy(config))
        except Exception:  # what is left of it is no config
            continue
        for key in keys if ours else ():
            try:
                expected = json.loads(json.dumps(look_up(real, key)).replace("Infinity", "1e308"))
            except Exception:  # a part of the config, or a key that differs by layer
                continue
            # Frequencies and tokens' numbers size nothing.
            is_idle = isinstance(expected, dict) or key.endswith(("rope_theta", "_id"))
            if not is_idle and look_up(ours, key) != expected:
                yield f"{path.stem}{key} is {look_up(ours, key)}, not {expected}"


@pytest.mark.slow
def test_every_key_that_a_program_reads_has_the_value_that_transformers_gives_it():
    found = {each for path in shipping.PROGRAMS.glob("*.txt") for each in differences(path)}
    assert sorted(found) == []


@pytest.mark.parametrize("scaling", sorted(SCALED_ROPES))
def test_a_scaled_rotation_is_derived_as_it_is_recorded(scaling):
    config = json.dumps({"model_type": "llama", "rope_parameters": {"rope_type": scaling}})
    tool = [BUILD / "tests" / "derive_config", shipping.PROGRAMS / "llama.txt"]
    derived = json.loads(subprocess.check_output(tool, input=config + "\n", text=True))
    assert derived["rope_parameters"]["rope_type"] == "linear"
