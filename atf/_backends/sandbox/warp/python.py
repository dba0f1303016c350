"""The sandbox's clock for the code of tests.

The worker is a fork, so it has no preloaded library. In its place, ``time``, ``datetime`` and
``select`` are replaced by warped copies for the user's modules and for all that is imported from
now on. pytest, its plugins and the standard library keep the real ones, and so real time.
"""

from __future__ import annotations

import copyreg
import datetime
import inspect
import os
import select
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from atf._clock import Clock

_NANOSECONDS = 1e9
#: Libraries that measure a test's own time-outs.
_ALSO_WARPED = ("pexpect",)
_STDLIB = os.path.dirname(os.__file__)


def install(clock: Clock, project: Iterable[Path]) -> None:
    """Warp the loaded modules that lie in ``project``, and every module still to be imported."""
    changes = {
        time: _time_functions(clock),
        datetime: _datetime_classes(clock),
        select: {"select": _select_function(clock)},
    }
    replacements: dict[int, object] = {}
    for original, members in changes.items():
        copy = sys.modules[original.__name__] = ModuleType(original.__name__)
        vars(copy).update(vars(original), **members)
        replacements[id(original)] = copy
        replacements |= {id(getattr(original, name)): new for name, new in members.items()}
    _keep_from_libraries(sys.modules["datetime"], "date", datetime.date)
    folders = tuple(f"{folder}/" for folder in project)
    for module in filter(lambda module: _is_users(module, folders), list(sys.modules.values())):
        namespace = vars(module)
        namespace |= {k: replacements[id(v)] for k, v in namespace.items() if id(v) in replacements}


def _keep_from_libraries(module: ModuleType, name: str, real: type) -> None:
    """Give libraries the real class. pydantic derives from it with a metaclass of its own."""
    twin = vars(module).pop(name)

    def attribute(wanted: str) -> object:
        if wanted != name:
            raise AttributeError(f"module {module.__name__!r} has no attribute {wanted!r}")
        here = inspect.currentframe()
        caller = here.f_back.f_globals if here and here.f_back else {}
        return real if _is_installed(caller.get("__file__") or "") else twin

    vars(module)["__getattr__"] = attribute


def _is_installed(file: str) -> bool:
    return "/site-packages/" in file or file.startswith(_STDLIB)


def _is_users(module: object, folders: tuple[str, ...]) -> bool:
    if type(module) is not ModuleType:
        return False
    package, file = module.__name__.partition(".")[0], vars(module).get("__file__") or ""
    return package in _ALSO_WARPED or (
        file.startswith(folders) and not _is_installed(file) and package != "atf"
    )


def _time_functions(clock: Clock) -> dict[str, Any]:
    def ahead(read: Callable[[], float]) -> Callable[[], float]:
        return lambda: clock.skew() + read()

    def ahead_ns(read: Callable[[], int]) -> Callable[[], int]:
        return lambda: int(clock.skew() * _NANOSECONDS) + read()

    def of_now(convert: Callable[[float], object]) -> Callable[..., object]:
        return lambda seconds=None: convert(clock.time() if seconds is None else seconds)

    def sleep(seconds: float) -> None:
        time.sleep(min(seconds, 0))  # Refuses what the real one refuses.
        clock.sleep(seconds)

    clocks = ("time", "monotonic", "perf_counter")
    return {
        **{name: ahead(getattr(time, name)) for name in clocks},
        **{f"{name}_ns": ahead_ns(getattr(time, f"{name}_ns")) for name in clocks},
        **{name: of_now(getattr(time, name)) for name in ("localtime", "gmtime", "ctime")},
        "strftime": lambda form, when=None: time.strftime(
            form, when or time.localtime(clock.time())
        ),
        "sleep": sleep,
    }


def _datetime_classes(clock: Clock) -> dict[str, Any]:
    def now(zone: datetime.tzinfo | None = None, *, tz: datetime.tzinfo | None = None) -> Any:
        return datetime.datetime.fromtimestamp(clock.time(), zone or tz)

    def utcnow() -> Any:
        return now(datetime.timezone.utc).replace(tzinfo=None)

    return {
        "datetime": _twin(datetime.datetime, now=now, today=now, utcnow=utcnow),
        "date": _twin(datetime.date, today=lambda: now().date()),
    }


def _twin(real: type[Any], **constructors: Callable[..., object]) -> type:
    """A class that differs from ``real`` in these constructors, and whose instances are real."""

    class Twin(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real) if cls is twin else super().__instancecheck__(value)

    def new(cls: type, *arguments: Any, **keywords: Any) -> Any:
        make: Any = real.__new__
        return make(real if cls is twin else cls, *arguments, **keywords)

    members = {name: staticmethod(function) for name, function in constructors.items()}
    twin = Twin(real.__name__, (real,), {**members, "__new__": new, "__module__": "datetime"})
    # pickle and copy look a class up by name, and would find the twin in place of the real one.
    copyreg.pickle(real, lambda value: (twin, value.__reduce__()[1]))
    return twin


def _select_function(clock: Clock) -> Callable[..., object]:
    def warped(readers: Any, writers: Any, errors: Any, timeout: float | None = None) -> object:
        ready: tuple[list[Any], ...] = ([], [], [])

        def block(seconds: float | None) -> bool:
            nonlocal ready
            ready = select.select(readers, writers, errors, seconds)
            return any(ready)

        clock.wait(block, timeout)
        return ready

    return warped
