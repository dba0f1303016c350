import pytest

from atf._runtimes import cache_dir

CACHE = cache_dir()


@pytest.fixture(autouse=True)
def shared_cache(monkeypatch):
    """pytester moves HOME, which would make every inner run download Slurm."""
    monkeypatch.setenv("ATF_CACHE_DIR", str(CACHE))


@pytest.fixture
def run(pytester):
    """Run pytest in a child process on one module."""

    def run(source, *options):
        pytester.makepyfile(test_module=source)
        return pytester.runpytest_subprocess(*options)

    return run
