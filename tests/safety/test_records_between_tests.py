"""What raw commands do to reservations, licences and accounting does not reach the next test."""

import pytest

from atf._runtimes import cache_dir
from safety.runs import Workstation
from safety.sites import running_site

CACHE = cache_dir()
IN_A_SANDBOX = """
    import pytest

    SHOW = "scontrol show res; scontrol show lic; sacctmgr -nP show assoc; sacctmgr -nP show qos"

    def test_turns_accounting_on(slurm):
        slurm.accounting.accounts()
        slurm.run("sacctmgr -i add account early", user="root")

    @pytest.fixture(scope="module")
    def before(slurm):
        assert list(slurm.accounting.accounts()) == ["root"]
        slurm.run("sacctmgr -i add account lasting", user="root")
        return slurm.run(SHOW, user="root").stdout

    @pytest.mark.parametrize(
        "change",
        [
            "scontrol create reservation=r users=root nodes=ALL start=now+1day duration=60",
            "sacctmgr -i modify qos normal set MaxWall=1",
            "sacctmgr -i add resource matlab count=4 type=license cluster=atf allowed=50",
            "sacctmgr -i add user user1 account=lasting",
            "sacctmgr -i delete account lasting",
            "true",
        ],
    )
    def test_it(slurm, before, change):
        assert slurm.run(SHOW, user="root").stdout == before
        slurm.run(change, user="root")
"""


def test_a_sandbox_heals_them_and_says_so(pytester, monkeypatch):
    monkeypatch.setenv("ATF_CACHE_DIR", str(CACHE))
    pytester.makepyfile(test_it=IN_A_SANDBOX)
    result = pytester.runpytest_subprocess("--atf-slurm=24.11")
    result.assert_outcomes(passed=7)
    result.stdout.fnmatch_lines(
        [
            "*healed*account early is new*",
            "*healed*reservation r is new*",
            "*healed*QOS normal has MaxWall=00:01:00*",
            "*healed*licence matlab@slurmdb is new*",
            "*healed*user user1 is new*",
            "*healed*account lasting is gone*",
        ]
    )


@pytest.mark.thorough
def test_a_shared_cluster_keeps_what_its_administrator_did(tmp_path):
    with running_site(accounting=True) as site:
        reserve = "scontrol create users=root nodes=node1 start=now+%dday duration=9 reservation="
        theirs = f"sacctmgr -i modify qos normal set priority=7; {reserve % 1}theirs"
        theirs += "; sacctmgr -i add account hired"
        ours = f"sacctmgr -i modify qos normal set maxwall=1; {reserve % 2}ours"
        ours += "; sacctmgr -i add account passing"
        source = f"""
            import subprocess

            def test_it(slurm):
                slurm.run({ours!r}, user="root")
                ssh = ["ssh", "-F", "{site.ssh_config}", "root@login", "bash -s"]
                subprocess.run(ssh, input={theirs!r}, text=True, check=True)
        """
        ended = Workstation(tmp_path, site).pytest("modify", source)
        assert ended.status == 0, ended
        assert site.sh("sacctmgr -nP show qos normal format=priority,maxwall") == "7|"
        accounts = site.sh("sacctmgr -nP show account format=account").split()
        assert ("hired" in accounts, "passing" in accounts) == (True, False)
        reservations = site.sh("scontrol show reservations")
        assert ("=theirs" in reservations, "=ours" in reservations) == (True, False)
        assert "account hired is new" in ended.output
