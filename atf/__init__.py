"""Integration tests of Slurm clusters, with pytest.

The classes, the exceptions and the flat functions of SchedMD's harness load on first use, since
every pytest run imports this package.

PYTEST_DONT_REWRITE
"""

from importlib import import_module as _import_module


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name.startswith("_"):
        raise AttributeError(f"module 'atf' has no attribute {name!r}")
    return _import_module("atf._api").get(name)


def __dir__() -> list[str]:
    return _import_module("atf._api").names()
