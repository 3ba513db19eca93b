"""Write a file whole or not at all, and never over someone's data."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from posterity.core.errors import InputError

_CLOSING_BYTES = 512


def at_home(path: str | os.PathLike[str]) -> Path:
    """With a leading `~` read as a shell would. An unknown user's is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that cannot be a file, before the work that would fill it."""
    name, target = os.fspath(path), Path(os.path.realpath(at_home(path)))
    try:
        is_special = target.exists() and not target.is_file()
        has_folder = target.parent.is_dir()
    except OSError as error:
        raise InputError(f"Cannot write {name[:200]!r}: {error.strerror}.") from error
    if is_special:
        raise InputError(f"{name!r} is not a plain file. Give a file name.")
    if not has_folder:
        raise InputError(f"The folder of {name!r} does not exist. Create it first.")
    if not all(os.access(each, os.W_OK) for each in (target, target.parent) if each.exists()):
        raise InputError(f"{name!r} or its folder is read-only. Choose another place.")
    return target


def has_content(path: Path) -> bool:
    """An empty file, as `mkstemp` makes, is nobody's data."""
    return path.is_file() and path.stat().st_size > 0


@dataclass(frozen=True)
class FileKind:
    """Something that posterity writes, with the usual ends of its name and of its content."""

    name: str
    suffixes: tuple[str, ...]
    signature: bytes

    def would_lose(self, path: Path) -> bool:
        """Whether there is a file, and posterity did not write it as one of these."""
        if not has_content(path):
            return False
        try:
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - _CLOSING_BYTES, 0))
                return self.signature not in file.read()
        except OSError as error:
            raise InputError(f"Cannot open {str(path)!r}: {error.strerror}.") from error

    def check_destination(self, path: str | os.PathLike[str]) -> Path:
        """A table does not say where it was read from, so any file of another kind may be it."""
        target = check_destination(path)
        if target.suffix.lower() not in self.suffixes and self.would_lose(target):
            raise InputError(
                f"{os.fspath(path)!r} is no {self.name}, so this may overwrite an input. Choose "
                f"a name that ends in {self.suffixes[0]}."
            )
        return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and move it into place if the block succeeds."""
    target = check_destination(path)
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        # A private file's successor is private from its first byte.
        temporary.touch(target.stat().st_mode if target.exists() else 0o666)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        # Windows denies access to a file that is open.
        is_denied = isinstance(error, PermissionError)
        cure = "Close it in any program that has it open" if is_denied else "Free some space"
        raise InputError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. Any earlier file is "
            f"unchanged. {cure}, or choose another place."
        ) from error
    finally:
        temporary.unlink(missing_ok=True)
