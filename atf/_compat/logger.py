"""The log levels and the record attribute that existing tests and log formats expect."""

from __future__ import annotations

import inspect
import logging
import sysconfig
from functools import partial
from typing import NoReturn

import pytest

TRACE = 5
NOTE = 15

log = logging.getLogger()

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    __file__.removesuffix("_compat/logger.py"),
    "<",
)


class TraceBackFilter(logging.Filter):
    """Gives each record a ``traceback``: ``function@file:line`` for the test suite's frames."""

    def filter(self, record: logging.LogRecord) -> bool:
        places = []
        frame = inspect.currentframe()
        while frame:
            code = frame.f_code
            if not code.co_filename.startswith(_LIBRARIES):
                file = code.co_filename.rpartition("/")[2]
                places.append(f"{code.co_name}@{file}:{frame.f_lineno}")
            frame = frame.f_back
        record.traceback = ",".join(reversed(places))
        return True


def log_debug(msg: object) -> None:
    """Log at DEBUG."""
    log.debug("%s", msg)


def log_die(message: object) -> NoReturn:
    """Fail the test. Modules of Slurm 24.11 call this on their error paths."""
    pytest.fail(str(message))


def extend_logging() -> None:
    """Add ``logging.TRACE``, ``logging.NOTE``, their functions and the filter, once."""
    if any(isinstance(each, TraceBackFilter) for each in log.filters):
        return
    log.addFilter(TraceBackFilter())
    for name, level in (("TRACE", TRACE), ("NOTE", NOTE)):
        logging.addLevelName(level, name)
        setattr(logging, name, level)
        setattr(logging, name.lower(), partial(log.log, level))
