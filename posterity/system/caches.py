"""Lend the libraries a temporary folder where the home folder cannot be written.

PyTensor cannot even be imported without one. Each library reads its setting once, on import.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def replace_unwritable_folders() -> None:
    """It changes nothing where the usual folders work, and overrides no folder that works."""
    if os.name != "posix":
        return
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  (Path.home raises if there is none)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    usual = {
        "XDG_CACHE_HOME": cache,  # numba's last resort
        "MPLCONFIGDIR": Path(os.environ.get("MPLCONFIGDIR") or config / "matplotlib"),
        "PYTENSORRC": home / ".pytensor",
    }
    if not (unwritable := {name for name, folder in usual.items() if not _is_writable(folder)}):
        return
    try:
        spare = tempfile.mkdtemp(prefix="posterity-")  # private, since caches hold code
    except OSError:
        return  # our own kernels compile without a cache
    atexit.register(_remove, spare, os.getpid())
    os.environ.update(dict.fromkeys(unwritable - {"PYTENSORRC"}, spare))
    if "PYTENSORRC" in unwritable:
        # The user's own files come later in the list, so they and PYTENSOR_FLAGS still win.
        ours = Path(spare, "pytensorrc")
        ours.write_text(f"[global]\nbase_compiledir = {spare}/pytensor\n")
        theirs = os.environ.get("PYTENSORRC", "~/.pytensorrc")
        os.environ["PYTENSORRC"] = f"{ours}{os.pathsep}{theirs}"


def _is_writable(folder: Path) -> bool:
    """Whether it can be written or made. Only a trial tells: permissions mislead for root."""
    try:
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        return False
    return True


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits the exit handlers
        shutil.rmtree(folder, ignore_errors=True)
