import pytest

from safety.runs import Workstation
from safety.sites import running_site


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    monkeypatch.delenv("ATF_CONFIG", raising=False)


@pytest.fixture(scope="package")
def shared_site():
    with running_site() as site:
        yield site


@pytest.fixture
def site(shared_site):
    """A site that each test must leave as it found it."""
    before = shared_site.picture()
    yield shared_site
    assert shared_site.differences(before) == set()


@pytest.fixture
def own_site():
    """A site that the test may ruin."""
    with running_site() as site:
        yield site


@pytest.fixture
def here(request, tmp_path, monkeypatch):
    """A project with the test's site in its atf.yaml, as the current directory."""
    name = next(name for name in ("site", "own_site") if name in request.fixturenames)
    monkeypatch.chdir(tmp_path)
    return Workstation(tmp_path, request.getfixturevalue(name))
