"""The released commit, for running beside the working tree."""

import compileall
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

COMMIT = "261c2a3"
AT_RELEASE = f" at {COMMIT}"
ROOT = Path(__file__).parents[1]
_PACKAGES = "posterity", "models", "inference"


@contextmanager
def unpacked() -> Iterator[Path]:
    """A temporary folder with its source and bytecode, and with today's benchmarks."""
    archive = subprocess.check_output(["git", "archive", COMMIT, *_PACKAGES], cwd=ROOT)
    with tempfile.TemporaryDirectory() as name, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        folder = Path(name)
        files.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=1)
        (folder / "benchmarks").symlink_to(ROOT / "benchmarks")
        yield folder


def run(source: Path, module: str, *arguments: object) -> str:
    """The output of `python -m module`, with the posterity of `source`: `ROOT` or `unpacked()`."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(source)}
    return subprocess.check_output(command, cwd=source, env=environment, text=True)
