"""The fixtures on a twin, most of whose nodes rest."""

import gzip
import re
from pathlib import Path

import pytest

import atf
from atf._formats import accounting_dump
from atf._rehearsal.capture import accounts

SITE = Path(__file__).parents[2] / "testsuite/sites/observatory"

pytestmark = pytest.mark.slurm(site=SITE)


def test_nodes_that_rest_look_and_work_like_the_sites(slurm):
    assert len(slurm.daemons.pids("slurmd")) == 1
    assert {(node.state, *node.flags) for node in slurm.nodes if node.name != "ccd13"} == {
        ("IDLE",)
    }
    assert slurm.nodes["ccd13"].reason == "loud fan"

    result = slurm.jobs.run("hostname; stat -c %U /frames/$SLURM_JOB_ID", user="guest", nodes=3)

    assert sorted(result.stdout.split()) == ["ccd01", "ccd02", "ccd03", *["guest"] * 3]
    assert len(slurm.daemons.pids("slurmd")) == 3


def test_the_sites_lua_gpus_limits_and_mail(slurm):
    job = slurm.jobs.submit(
        "echo $CUDA_VISIBLE_DEVICES", user="pipeline", gres="gpu:2", mail_type="BEGIN"
    )

    assert (job.wait_for("COMPLETED").record["Partition"], job.output) == ("survey", "0,1\n")
    [call] = slurm.site.calls("mailprog")
    assert (call.args[-1], call.env["SLURM_JOB_ID"]) == ("pipeline", str(job.id))
    with pytest.raises(atf.CommandError, match="QOSMaxWallDurationPerJobLimit"):
        slurm.jobs.submit("true", user="guest", time=31)
    with pytest.raises(atf.UsageError, match="It records: MailProg"):
        slurm.site.calls("MailProgram")


def test_rest_works_though_the_site_has_no_tokens(slurm):
    paths = slurm.rest.get("/openapi/v3").json()["paths"]
    accounts = max(path for path in paths if path.endswith("/accounts/"))
    assert "survey" in [each["name"] for each in slurm.rest.get(accounts).json()["accounts"]]


def test_the_site_folder_cannot_be_changed(slurm):
    assert "Read-only" in slurm.run(f"touch {SITE}/new", check=False).stderr


def test_requirements_find_nodes_and_make_none(slurm):
    assert slurm.require(gres="gpu:l40:2") == ["lens1", "lens2", "lens3", "lens4"]
    with pytest.raises(atf.Unavailable, match="has 0"):
        slurm.require(gres="gpu:3")


def test_a_resting_node_comes_back_from_down(slurm):
    slurm.run("scontrol update NodeName=ccd30 State=DOWN Reason=test", user="root")

    slurm.nodes.resume("ccd30")

    assert slurm.jobs.run("hostname", nodelist="ccd30").stdout == "ccd30\n"


@pytest.mark.thorough
def test_pings_spare_nodes_that_rest_and_find_one_that_has_died(slurm):
    slurm.config.update({"SlurmdTimeout": 3, "MessageTimeout": 2})

    slurm.faults.crash_node("ccd40")

    slurm.nodes.wait_for("ccd40", "DOWN")
    assert [node.name for node in slurm.nodes if "NOT_RESPONDING" in node.flags] == ["ccd40"]


def test_an_ordinary_user_gets_the_same_dump_as_an_administrator(slurm, tmp_path):
    def limits():
        fields = ("Account", "User", "QOS", "DefaultQOS", "Fairshare", "MaxJobs")
        qos = slurm.accounting.show("qos", "Name", "Flags", "MaxWall", "MaxTRESPU", "Priority")
        return slurm.accounting.show("association", *fields), qos

    before = limits()
    entries, is_own = accounts.take(
        lambda c: slurm.run(c, user="guest", check=False), "observatory"
    )
    (tmp_path / "dump").write_text("".join(f"{entry}\n" for entry in entries))
    slurm.run("sacctmgr -i delete user guest; sacctmgr -i delete account visitors", user="root")
    slurm.run("sacctmgr -i modify qos lenses set MaxTRESPerUser=gres/gpu=1", user="root")

    slurm.accounting.load(tmp_path / "dump")

    assert not is_own
    assert limits() == before
    assert accounting_dump.parse((tmp_path / "dump").read_bytes(), "").names("QOS")[1] == "lenses"


def test_a_mysqldump_loads_whole_or_not_at_all(slurm, tmp_path):
    sql = slurm.run("mysqldump --user=slurm --databases slurm_acct_db").stdout
    sql = sql.replace("observatory", "elsewhere").replace("visitors", "tourists")
    good, bad = tmp_path / "good.sql.gz", tmp_path / "bad.sql"
    good.write_bytes(packed := gzip.compress(sql.encode()))
    bad.write_text(damaged := sql.replace("CREATE TABLE `user_table`", "CREATE `user_table`"))
    line = damaged.count("\n", 0, damaged.index("CREATE `user")) + 1

    with pytest.raises(atf.FormatError, match=re.escape(f"{bad}:{line}: the dump is damaged")):
        slurm.accounting.load(bad)
    assert "visitors" in slurm.accounting.accounts()
    with slurm.scope():
        slurm.accounting.load(good)
        assert slurm.jobs.submit("true", user="guest", hold=True).record["Account"] == "tourists"

    assert slurm.jobs.submit("true", user="guest", hold=True).record["Account"] == "visitors"
    assert good.read_bytes() == packed


def test_a_time_that_sacctmgr_dumps_in_seconds_is_read_so(slurm, tmp_path):
    (tmp_path / "dump").write_text("QOS - 'brief':PreemptExemptTime=600\nCluster - 'any'\n")

    slurm.accounting.load(tmp_path / "dump")

    [qos] = slurm.accounting.show("qos", "PreemptExemptTime", name="brief")
    assert qos["PreemptExemptTime"] == "00:10:00"
