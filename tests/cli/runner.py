"""Runs the `iadgpu` command in the test's process."""

from typer.testing import CliRunner

from iadgpu.cli import _app
from tests.backends import HAS_GPU

DEVICES = ["cpu", "cuda"] if HAS_GPU else ["cpu"]


def run_cli(*arguments, status=0):
    """Run the command, assert that it exits with `status`, and return Typer's result."""
    result = CliRunner().invoke(_app.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def parse_summary(result):
    """Return the printed summary as a dict from each line's heading to its text."""
    return dict(line.split(maxsplit=1) for line in result.stdout.splitlines())
