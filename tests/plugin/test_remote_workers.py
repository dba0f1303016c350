"""pytest-xdist's SSH workers, each on a host of its own with sandboxes of its own."""

import re
import sys

from rigs.ssh import SshRig

from atf._runtimes import cache_dir, resolve

MODULE = """
    def test_runs(slurm):
        assert slurm.run("srun echo ran").stdout == "ran\\n"

    def test_fails(slurm):
        slurm.run("srun true")
        assert False
"""


def test_workers_run_modules_and_bring_evidence_back(pytester, tmp_path):
    resolve(None)  # The hosts have no network to fetch Slurm from.
    pytester.makefile(".ini", **{"suite/pytest": "[pytest]"})
    pytester.makepyfile(**{"suite/test_a": MODULE, "suite/test_b": MODULE})
    hosts = ("worker1", "worker2")
    # The hosts have a /tmp of their own, so the suite and the evidence must travel over SSH.
    with SshRig(tmp_path, hosts, read_only={cache_dir(): cache_dir()}) as rig:
        settings = f"ssh_config={rig.ssh_config}//python={sys.executable}"
        settings += f"//env:ATF_CACHE_DIR={cache_dir()}"
        result = pytester.runpytest_subprocess(
            # xdist finds only an absolute path in a folder that it has copied.
            *(pytester.path / "suite", "-v", "--dist=load", "--rsyncdir=suite"),
            *(f"--tx=ssh={host}//id={host}//{settings}" for host in hosts),
            *("--atf-warp=10", "--atf-artifacts=evidence"),
            timeout=120,
        )

    result.assert_outcomes(passed=2, failed=2)
    places = set(re.findall(r"\[(worker\d)\] .*(test_\w)\.py::", result.stdout.str()))
    assert len(places) == 2
    assert {host for host, _ in places} == set(hosts)
    for name in "ab":
        folder = pytester.path / "evidence" / f"test_{name}.py_test_fails"
        assert "JobId=2" in (folder / "slurmctld.log").read_text()
        assert "SlurmctldHost=sandbox" in (folder / "slurm.conf").read_text()
