"""``atf site check`` and ``atf site diff``, as a user runs them."""

import json
import os
import shutil

import pytest

from atf._cli import main

NEW = "--atf-slurm=26.05"


@pytest.fixture
def atf_site(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["site", *map(os.fspath, words)])
        return status, "".join(capfd.readouterr())

    return run


def test_a_sound_site_has_a_job_in_each_partition(atf_site, observatory):
    observatory.append("slurm.conf", "PartitionName=closed Nodes=ccd01 State=DOWN\n")
    observatory.append("slurm.conf", "PrologFlags=X11\nTrackWCKey=yes\n")
    observatory.replace("slurm.conf", "limits,qos", "limits,qos,wckeys")
    observatory.replace(
        "sacctmgr-dump.cfg", "Account='survey'", "Account='survey':DefaultWCKey='a'"
    )

    status, output = atf_site("check", "observatory", NEW)

    assert status == 0, output
    assert "survey: ran: on lens1 as pipeline" in output
    assert "closed: not tried: it is DOWN" in output
    assert "complains" not in output


def test_each_thing_that_is_refused_or_dropped_has_its_line(atf_site, lab):
    lab.append("slurm.conf", "Include old.conf\n")
    lab["old.conf"] = (
        "CacheGroups=0\nSchedulerParameters=bf_continue,\\\nbf_whim\nSelectType=select/cons_res\n"
        "AccountingStoreJobComment=YES\nExtSensorsType=ext_sensors/rrd\n"
        "PartitionName=p Nodes=n1 Colour=red\nFrontendName=gate\nSwitchType=switch/cray_aries\n"
        "StateSaveLocation=relative/state\n"
    )

    status, output = atf_site("check", "lab", NEW)

    complaints, _, refusals = output.partition("What Slurm refuses")
    assert status == 1
    for text, line, word in (
        (refusals, 1, "CacheGroups"),
        (complaints, 2, "bf_whim"),
        (refusals, 4, "select/cons_res"),
        (refusals, 5, "AccountingStoreJobComment"),
        (complaints, 6, "ExtSensorsType"),
        (refusals, 7, "Colour"),
        (refusals, 8, "FrontendName"),
        (refusals, 9, "switch/cray_aries"),
    ):
        place = f"lab/etc/slurm/old.conf:{line}:"
        assert any(place in each and word in each for each in text.splitlines()), output


@pytest.mark.parametrize(
    ("key", "harm"),
    [("Epilog", "took n1 out of service: Epilog error"), ("PrologSlurmctld", "is requeued")],
)
def test_a_failing_hook_fails_the_check(atf_site, lab, key, harm):
    lab.append("slurm.conf", f"{key}=/opt/hook\n")
    lab["opt/hook"] = "#!/bin/sh\nexit 1\n"

    status, output = atf_site("check", "lab", NEW)

    assert status == 1
    assert f"all: failed: its job {harm}" in output


def test_a_site_on_which_no_job_can_run_is_not_called_sound(atf_site, lab):
    lab.replace("slurm.conf", "Nodes=ALL", "Nodes=ALL State=INACTIVE")

    assert atf_site("check", "lab", NEW)[0] == 3


@pytest.mark.parametrize(
    "words", [["check", "nowhere"], ["diff", "lab"], ["diff", "lab", "lab", "--jobs", "nowhere"]]
)
def test_wrong_usage(atf_site, lab, words):
    assert atf_site(*words)[0] == 2


def test_a_folder_that_cannot_be_made_is_named_with_its_line(atf_site, lab):
    lab.append("slurm.conf", "StateSaveLocation=/dev/null/state\n")

    status, output = atf_site("check", "lab", NEW)

    assert status == 2
    assert "slurm.conf:5: StateSaveLocation: the twin cannot make /dev/null/state" in output


def test_identical_twins_are_the_same_and_no_script_runs(atf_site, lab, tmp_path):
    lab.append("slurm.conf", "TaskProlog=/opt/task\nMailProg=/opt/mail\n")
    lab["opt/task"] = "#!/bin/sh\necho export SCRATCH=$(mktemp -d)\n"
    (tmp_path / "job.sh").write_text("#!/bin/bash\n#SBATCH --wait -a 1-3\nsleep 600\n")

    status, output = atf_site("diff", "lab", "lab", "--jobs", "job.sh", NEW)

    assert status == 0, output
    assert "job.sh as atf: started" in output


def test_two_sites_differ_in_what_their_people_would_notice(atf_site, observatory, tmp_path):
    shutil.copytree(observatory, tmp_path / "before")
    observatory.replace("slurm.conf", "DefaultTime=20", "DefaultTime=25")
    observatory.replace("slurm.conf", "page-operator", "<b>mail")
    observatory.append("slurm.conf", "TaskProlog=/opt/task\nGetEnvTimeout=3\n")
    observatory["opt/task"] = "#!/bin/sh\necho export FILTER=red\n"
    observatory.replace("hardware.conf", "ccd13", "ccd[13-15]")
    observatory.replace("sacctmgr-dump.cfg", "'+transient'", "'normal'")
    jobs = os.path.join(os.path.dirname(__file__), "../../testsuite/sites/observatory-jobs")

    status, output = atf_site("diff", "before", "observatory", "--jobs", jobs, NEW, "--format=json")

    found = {
        (each["subject"], each["field"]): (each["before"], each["after"])
        for each in json.loads(output)["differences"]
    }
    assert status == 1
    assert found["flat-fields.sh", "TimeLimit"] == ("00:20:00", "00:25:00")
    assert found["flat-fields.sh", "$FILTER"] == (None, "red")
    assert found["find-lenses.sh", "accepted"] == ("yes", "no")
    assert found["ccd[14-15]", "State"] == ("IDLE", "IDLE+DRAIN")
    assert found["account survey", "QOS"] == ("normal,transient", "normal")
    assert found["slurm.conf", "MailProg"][1].endswith("<b>mail")
    assert any("GetEnvTimeout" in subject for subject, _ in found)
    assert "&lt;b&gt;mail" in (tmp_path / "atf-artifacts/site-diff.html").read_text()


def test_a_build_that_refuses_the_site_is_a_difference(atf_site, lab):
    lab.append("slurm.conf", "SelectType=select/cons_res\n")

    status, output = atf_site("diff", "lab", "--atf-slurm=22.05", NEW)

    assert status == 1
    assert "starts: yes -> no: lab/etc/slurm/slurm.conf:5:" in output
