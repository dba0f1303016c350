"""A changing run is killed at seeded points, and the cluster must come back as it was each time.

ATF_KILL_POINTS sets how many points there are, and ATF_KILL_SEED which.
"""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from rigs.runs import eventually

from safety import victim
from safety.runs import Workstation
from safety.sites import running_site

POINTS = int(os.environ.get("ATF_KILL_POINTS", "3"))
SEED = int(os.environ.get("ATF_KILL_SEED", "1"))
RUN = ("pytest", "-q", "-p", "no:cacheprovider", "--atf-cluster=modify")
RESTORE = ("atf", "restore", "--atf-cluster=modify")
#: Roughly the commands of a restore that has much to do.
RESTORE_LENGTH = 120


class Trial:
    def __init__(self, site, directory):
        self.site = site
        self.here = Workstation(directory, site)
        shutil.copy(Path(__file__).with_name("changing_module.py"), directory / "test_it.py")
        self.before = site.picture()
        ended = self.here.python(victim.__file__, "0", "0", *RUN)
        print(ended.output)
        assert ended.status == 0
        self.length = int(re.search(rf"{victim.TOTAL} (\d+)", ended.output)[1])
        self.assert_restored()

    def interrupt(self, command, point, chance, *, cut):
        """Whether the command got as far as that point, where it was killed."""
        delay = chance.uniform(0, 0.03)
        with self.here.start(
            [sys.executable, victim.__file__, str(point), str(delay), *command]
        ) as run:
            if victim.MARK + "\n" not in run.stdout:
                return False
            if cut:
                self._cut_off(run)
        if cut:
            self.site.restore("login")
        return True

    def _cut_off(self, run):
        """The run goes on into the void, and the far side never hears of its end."""
        eventually(lambda: Path(f"/proc/{run.pid}/stat").read_text().split()[2] == "T")
        self.site.cut("login")
        run.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            run.wait(0.5)

    def assert_restored(self):
        assert self.site.differences(self.before) == set()


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with running_site(accounting=True) as site:
        yield Trial(site, tmp_path_factory.mktemp("trial"))


@pytest.mark.parametrize("number", range(POINTS))
@pytest.mark.thorough
def test_a_killed_run_is_restored(trial, number):
    chance = random.Random(f"{SEED}/{number}")
    cut, restore_is_killed = number % 3 == 1, number % 3 == 2 or number % 6 == 4
    # One point in each stretch of the run. A run's length varies with how often it polls.
    point = 1 + int((number + chance.random()) / POINTS * trial.length)
    while not trial.interrupt(RUN, point, chance, cut=cut):
        point = point * 19 // 20
    print(f"killed at command {point} of {trial.length}")
    if restore_is_killed:
        trial.interrupt(RESTORE, chance.randint(10, RESTORE_LENGTH), chance, cut=number % 6 == 2)
    ended = trial.here.python("-m", *RESTORE)
    print(ended.output)
    assert ended.status == 0
    trial.assert_restored()
