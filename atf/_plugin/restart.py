"""Start pytest again when it has taken the value of one of our options for a test path.

pytest chooses its rootdir and ini file before it knows any plugin's options. With
``--atf-slurm /opt/rc`` it therefore looks in ``/opt/rc`` and misses the project's settings, which
it finds with ``--atf-slurm=/opt/rc``.
"""

from __future__ import annotations

import os

import pytest

from atf._plugin import internals
from atf._plugin.options import FLAGS_WITH_VALUE


def arrange(config: pytest.Config, pending: list[str]) -> bool:
    """If a restart is needed, make this run do nothing else. ``pending`` is yet to be parsed."""
    given = config.invocation_params.args
    arguments: list[str] = []
    for word in map(os.fspath, given):
        if arguments and arguments[-1] in FLAGS_WITH_VALUE and _is_path(arguments[-1], word):
            arguments[-1] += f"={word}"
        else:
            arguments.append(word)
    if len(arguments) == len(given):
        return False
    pending.clear()
    config.known_args_namespace.noconftest = True
    config.pluginmanager.register(_Restart(arguments))
    return True


def _is_path(flag: str, value: str) -> bool:
    # The artifacts folder may be made before xdist's workers read the same arguments. Each would
    # then restart as a whole run, with workers of its own.
    return os.path.exists(value) or (flag == "--atf-artifacts" and not value.startswith("-"))


class _Restart:
    def __init__(self, arguments: list[str]) -> None:
        self._arguments = arguments

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        internals.unconfigure(config)  # It has begun to capture, which would keep stdin from --pdb.
        return pytest.main(self._arguments, config.invocation_params.plugins)
