import signal
from pathlib import Path

import pytest

# These wait longest, for SSH hosts and containers. Started last, they would leave a core idle.
SLOW_FOLDERS = [Path(__file__).with_name(name) for name in ("backends", "safety", "runtimes")]


def pytest_configure():
    # A script's `&` has us ignore SIGINT, and so would the programs that tests interrupt.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent not in SLOW_FOLDERS)


@pytest.fixture
def pytester(pytester, tmp_path_factory, monkeypatch):
    """Its project is also its HOME, to which no sandbox writes through."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    return pytester
