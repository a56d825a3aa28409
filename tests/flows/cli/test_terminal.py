"""What the commands print, and what they load to do so."""

import subprocess
import sys

import pytest

from fewshift.evaluation.metrics import METRICS
from fewshift.findings import Finding
from fewshift.report.text import Line, TextTable
from fewshift_flows.cli import options
from fewshift_flows.cli.terminal import show

LOADED = """
import sys
from fewshift_flows.cli import cli
cli(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""


def test_a_name_cannot_steer_the_terminal_and_findings_stay_out_of_the_result(capsys):
    name = "\x1b[2J[red]"
    show(name, Line(name), TextTable(["column", "n"], [[name, 1]]), Finding("odd", name))
    out, err = capsys.readouterr()
    assert out.count(r"\x1b[2J[red]") == 3 and err == "Note: \\x1b[2J[red]\n"


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [("--help", {"numpy", "pydantic", "mlflow"}), ("status", {"jinja2", "matplotlib", "prefect"})],
)
def test_a_command_loads_only_what_it_needs(command, unneeded, tmp_path):
    arguments = [sys.executable, "-c", LOADED, "--workspace", tmp_path, command]
    loaded = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
    assert "fewshift_flows.cli" in loaded and not unneeded.intersection(loaded)


def test_the_help_lists_the_librarys_metrics():
    assert options.METRICS == METRICS
