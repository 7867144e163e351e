"""What an import or a publish tells the person who runs it."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

from ._dtypes import Array

_LOGGER = logging.getLogger("rowcall")
_PROGRESS_SECONDS = 5


def tell(message: str) -> None:
    """Logs at INFO, which shows by default. Without a logging set-up, it goes to stderr."""
    if _LOGGER.level > logging.INFO:
        return
    if _LOGGER.hasHandlers():
        _LOGGER.handle(_LOGGER.makeRecord("rowcall", logging.INFO, "", 0, message, (), None))
    else:
        print(f"rowcall: {message}", file=sys.stderr)


def with_progress(name: str, total: int, blocks: Iterable[Array]) -> Iterator[Array]:
    """The same blocks, with a line every few seconds on how many rows are done."""
    done, told = 0, time.monotonic()
    for block in blocks:
        yield block
        done += len(block)
        if (now := time.monotonic()) - told >= _PROGRESS_SECONDS:
            told = now
            tell(f'table "{name}": {done:,} of {total:,} rows ({done / total:.0%})')
