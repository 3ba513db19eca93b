"""What only a real process shows: pipes, terminals and signals."""

import errno
import io
import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import typer

import posterity as po
from posterity.cli import main

POSTERITY = [sys.executable, "-m", "posterity"]
FIT = [*POSTERITY, "fit", "five.csv", "y ~ größe"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "five.csv").write_text("größe,y\n88,1\n89,3\n90,2\n91,5\n92,4\n", "utf-8")


def test_a_new_process_predicts_without_the_training_file(tmp_path):
    flat = po.priors.Flat()
    model = po.models.LinearRegression("y ~ center(größe)", coef=flat, intercept=flat, noise_sd=1)
    po.fit(model, "five.csv").save("fit.nc")
    (tmp_path / "five.csv").unlink()
    (tmp_path / "new.csv").write_text("größe\n92\n", "utf-8")
    out = subprocess.check_output([*POSTERITY, "predict", "fit.nc", "new.csv", "--json"])
    assert json.loads(out)[0]["mean"] == pytest.approx(4.6)


def test_a_closed_ascii_pipe_costs_neither_the_fit_nor_the_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*FIT, "--out", "fit.nc"],
        stdout=writer,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        check=False,
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"Saved to fit.nc\n")
    assert po.load("fit.nc").rows_used == 5


def test_a_terminal_shows_progress_and_ctrl_c_stops_nuts(tmp_path):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [*FIT, "--method", "nuts", "--draws", "1000000", "--out", "fit.nc"],
        stderr=terminal,
        # A background job inherits an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    )
    shown = b""
    try:
        while b"Sampling" not in shown:
            assert select.select([screen], [], [], 120)[0], shown
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
        while select.select([screen], [], [], 0)[0]:
            shown += os.read(screen, 4096)
    finally:
        process.kill()
        os.close(screen)
        os.close(terminal)
    assert b"Traceback" not in shown
    assert not (tmp_path / "fit.nc").exists()


def test_piped_output_is_utf_8_whatever_the_locale(tmp_path):
    table = {"x": [1, 2, 3, 7, 8, 9], "town": ["Łódź"] * 3 + ["Köln"] * 3}
    po.fit(po.models.NaiveBayes("town ~ x"), table, seed=1).save("fit.nc")
    (tmp_path / "new.csv").write_text("x\n2\n")
    env = os.environ | {"PYTHONIOENCODING": "cp1252", "LC_ALL": "C"}
    out = subprocess.check_output([*POSTERITY, "predict", "fit.nc", "new.csv"], env=env)
    assert "Łódź" in out.decode("utf-8")


def status_when_fit_does(action, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["posterity", *FIT[len(POSTERITY) :]])
    monkeypatch.setattr(po, "fit", lambda *_: action())
    monkeypatch.setattr(sys, "stdout", sys.stdout)  # typer replaces both after a broken pipe
    monkeypatch.setattr(sys, "stderr", sys.stderr)
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code


@pytest.mark.parametrize(
    "error", [KeyError(), EOFError(), MemoryError(), OSError(errno.EPIPE, "pipe"), typer.Abort()]
)
def test_a_crash_exits_3_with_its_traceback(error, monkeypatch, capsys):
    def crash():
        raise error

    assert status_when_fit_does(crash, monkeypatch) == 3
    assert "in crash" in capsys.readouterr().err


def test_windows_leaves_a_formulas_signs_alone(run, monkeypatch, tmp_path):
    """There, typer expands each argument as a path unless it is told not to."""
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    (tmp_path / "y ~ I(größe + 2)").touch()  # which the formula matches as a pattern
    out = run("fit five.csv 'y ~ I(größe * 2)' --method ml --json")[1]
    slope = list(json.loads(out)["summary"].values())[1]["mean"]
    assert slope == pytest.approx(0.8 / 2, rel=1e-4)


@pytest.mark.parametrize("arguments", [["fit", "five.csv", "y ~ 1"], ["--help"], ["--version"]])
def test_a_pipe_that_closes_as_on_windows_changes_no_status(arguments, monkeypatch):
    class ClosedPipe(io.FileIO):
        is_broken = True

        def write(self, content):
            if self.is_broken:
                raise OSError(errno.EINVAL, "Invalid argument")
            return len(content)

    with io.TextIOWrapper(pipe := ClosedPipe("out", "w")) as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        monkeypatch.setattr(sys, "argv", ["posterity", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        pipe.is_broken = False
    assert stopped.value.code == 0


def test_a_ctrl_c_that_python_drops_comes_again_without_killing(monkeypatch):
    class Finalised:
        def __del__(self):
            raise KeyboardInterrupt

    def work():
        Finalised()
        for _ in range(1000):
            time.sleep(0.01)

    monkeypatch.delattr(os, "kill")  # on Windows it ends the process outright
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert status_when_fit_does(work, monkeypatch) == 130
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_missing_library_is_a_crash():
    code = "import sys; sys.modules['typer'] = None; import posterity.__main__"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert done.returncode == 3
    assert b"ModuleNotFoundError" in done.stderr


def test_ctrl_c_exits_130_though_a_library_raises_its_own_error(monkeypatch):
    def query():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise RuntimeError("Query interrupted") from None

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert status_when_fit_does(query, monkeypatch) == 130
    finally:
        signal.signal(signal.SIGINT, before)
