"""Every function, argument, flag, job key and recipe of a release is still there."""

import json
from pathlib import Path

import pytest

from fewshift.jobs.job import Job

from . import surface


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*/surface.json")), ids=lambda p: p.parent.name
)
def released(request):
    return json.loads(request.param.read_text())


def test_calls_mean_what_they_meant(released):
    today = surface.signatures()
    for name, parameters in released["signatures"].items():
        by_position = [parameter for parameter in parameters if parameter[0] != "*"]
        assert today[name][: len(by_position)] == by_position, name
        assert {p.lstrip("*") for p in parameters} <= {p.lstrip("*") for p in today[name]}, name


def test_commands_take_their_flags(released):
    today = surface.flags()
    for command, flags in released["flags"].items():
        assert set(flags) <= set(today[command]), command


def test_jobs_take_their_keys_and_recipes(released):
    assert set(released["job_keys"]) <= set(surface.job_keys())
    for recipe in released["recipes"]:
        assert Job(name="m", source="rows.csv", label="y", recipes=recipe).recipes == (recipe,)
