from pathlib import Path

# These wait longest, for SSH hosts and containers. Started last, they would leave a core idle.
SLOW_FOLDERS = [Path(__file__).with_name(name) for name in ("backends", "safety", "runtimes")]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent not in SLOW_FOLDERS)
