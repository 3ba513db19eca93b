"""Nothing needs a writable installation or home."""

import os
import subprocess
import sys

from numba.core.caching import CacheImpl

from posterity.numerics import jit


def double(x):
    return 2 * x


def test_a_function_compiles_where_numba_has_no_folder(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert jit.jit(double)(2) == 4
    assert jit.c_function("int64(int64)", double).ctypes(2) == 4


def test_the_libraries_load_quietly_without_a_home_and_leave_nothing(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder below a file
    (spare := tmp_path / "tmp").mkdir()
    env = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "MPL", "PYTENSOR"))}
    env |= {"HOME": str(tmp_path / "file" / "home"), "TMPDIR": str(spare)}
    code = "import posterity, pytensor.link.numba.cache, matplotlib; matplotlib.get_cachedir()"
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=False)
    assert (done.returncode, done.stderr, list(spare.iterdir())) == (0, b"", [])
