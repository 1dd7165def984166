import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from jaxreg.cli import main


@pytest.fixture
def jaxreg_(tmp_path, monkeypatch):
    """Runs the command in an empty folder. What would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def fit(jaxreg_):
    """Fits a file, or these contents of one, and returns the JSON or else the error."""

    def run(table, *options, target="y", code=0):
        if not isinstance(table, Path):
            Path("table.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
            table = "table.csv"
        result = jaxreg_("fit", table, "--target", target, "--json", *options, code=code)
        return result.stderr if code else json.loads(result.stdout)

    return run
