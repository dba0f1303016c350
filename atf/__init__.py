"""Integration tests of Slurm clusters, with pytest.

The classes and exceptions are listed in ``atf._api``, and the flat functions of SchedMD's harness
in ``atf._compat``. Both load on first use: every pytest run imports this package.

PYTEST_DONT_REWRITE
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atf._api import *  # noqa: F403
    from atf._compat import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if not name.startswith("_"):
            for source in map(_import_module, ("atf._api", "atf._compat")):
                if name in source.__all__:
                    return getattr(source, name)
        raise AttributeError(f"module 'atf' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*_import_module("atf._api").__all__, *dir(_import_module("atf._compat"))]
