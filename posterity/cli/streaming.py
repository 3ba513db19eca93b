"""Whether a command streams its table, and on which cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from posterity.cli.options import ReadingOptions
from posterity.core.errors import InputError

_CONNECT_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class StreamingOptions:
    stream: Annotated[
        bool | None,
        typer.Option(help="Read in blocks. Default: if it is large.", rich_help_panel="Reading"),
    ] = None
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="A Dask scheduler, whose workers read the table.",
            rich_help_panel="Reading",
        ),
    ] = None

    @contextmanager
    def table(self, path: Path, reading: ReadingOptions, can_stream: bool = True) -> Iterator[Any]:
        if self.scheduler is None:
            yield reading.open(path, self.stream if can_stream else bool(self.stream))
            return
        if self.stream is False or str(path) == "-":
            raise InputError("--scheduler streams a file, so it takes neither - nor --no-stream.")
        try:
            from dask.distributed import Client
        except ImportError as error:
            raise InputError("--scheduler needs Dask: pip install 'posterity[dask]'.") from error
        from posterity.tables.reading.files import FileBlocks

        file = reading.open(path, stream=True)
        assert isinstance(file, FileBlocks)
        blocks = file.on_dask()
        try:
            client = Client(self.scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach the scheduler {self.scheduler!r}: {error}. Start it, or check the "
                "address."
            ) from error
        with client:
            yield blocks
