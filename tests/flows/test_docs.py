"""The manual's examples run: `python` blocks, and the fewshift commands of `sh` blocks, in order."""

import re
import shlex
from pathlib import Path

import click
import pytest
import yaml

from fewshift.jobs.job import INTERNAL_KEYS, Job
from fewshift.jobs.job_file import load_job
from fewshift_flows.cli import cli

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
TUTORIAL = ROOT / "docs" / "guide" / "tutorial.md"


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def pages_with(language):
    pages = (page for page in DOCS if page != TUTORIAL and blocks(page, language))
    return [pytest.param(page, id=page.stem) for page in pages]


@pytest.mark.parametrize("page", pages_with("python"))
def test_examples_run(page, desk, monkeypatch):
    monkeypatch.chdir(desk.root)
    names = {"__name__": "__main__"}
    for _, text in blocks(page, "python"):
        exec(compile(text, str(page), "exec"), names)


def test_the_tutorial_closes_the_loop(desk, monkeypatch):
    monkeypatch.chdir(desk.root)
    names, said = {}, []
    for language, text in blocks(TUTORIAL, "python", "yaml", "sh"):
        if language == "python":
            exec(compile(text, str(TUTORIAL), "exec"), names)
        elif language == "yaml":  # one recipe, since the whole blend takes a minute
            Path("churn.yaml").write_text(f"{text}recipes: linear\n")
        for program, *words in map(shlex.split, text.splitlines() if language == "sh" else ()):
            if program == "export":
                monkeypatch.setenv(*words[0].split("=", 1))
            else:
                said.append(desk.run(*words).output)
    print(*said, sep="\n")
    status = desk.json("status", "churn")
    assert [entry["action"] for entry in status["history"]] == ["promoted", "promoted"]
    assert [entry["version"] for entry in status["served"]["versions"]] == [1, 2]
    assert "Since 2024-09-01, the column 'usage' is empty" in status["alerts"][0]
    assert "As served" in Path("reports/churn/life.html").read_text()


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_job_examples_load(page, tmp_path):
    for _, text in blocks(page, "yaml"):
        keys = yaml.safe_load(text)
        outline = {"name": "m", "label": "y"} | ({} if "watch" in keys else {"source": "s.csv"})
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(outline | keys))
        assert set(keys) <= load_job(tmp_path / "job.yaml", {}).model_fields_set


def test_every_job_key_and_command_is_documented():
    reference = ROOT / "docs" / "reference"
    job, commands = ((reference / name).read_text() for name in ("job.md", "commands.md"))
    assert not [key for key in set(Job.model_fields) - INTERNAL_KEYS if f"| `{key}` |" not in job]
    assert not [name for name in cli.commands if not re.search(rf"`(fewshift )?{name}\b", commands)]
    flags = [p.opts[0] for p in cli.commands["train"].params if isinstance(p, click.Option)]
    assert not [flag for flag in flags if f"`{flag}" not in commands]


@pytest.mark.parametrize("page", [ROOT / "README.md", *DOCS], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        assert file.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
            ], link
