"""Write a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from posterity.core.errors import InputError


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that cannot be a file, before the work that would fill it."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{os.fspath(path)!r} is not a plain file. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"The folder of {os.fspath(path)!r} does not exist. Create it first.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and move it into place if the block succeeds."""
    target = check_destination(path)
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. Any earlier file is "
            "unchanged. Free some space, or choose another place."
        ) from error
    finally:
        temporary.unlink(missing_ok=True)
