import shlex
import sys

import pytest

from posterity.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """From a command line to its status, stdout and stderr, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["posterity", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
