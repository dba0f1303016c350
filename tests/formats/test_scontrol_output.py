from pathlib import Path

import pytest

from atf._errors import FormatError
from atf._formats import output
from atf._formats.allocations import Gres, parse_gres, parse_job_allocations
from atf._formats.node_state import parse_node_state


@pytest.fixture(params=["22.05", "24.11", "26.05"])
def captured(request):
    folder = Path(__file__).parent / "captured" / request.param
    return lambda name: (folder / f"{name}.txt").read_text()


def column(records, key):
    return [record.get(key) for record in records]


def test_users_text_forges_no_field_and_no_job(captured):
    jobs = output.parse_records(captured("jobs"))
    assert column(jobs, "JobId") == ["1", "2", "3"]
    assert column(jobs, "JobState") == ["RUNNING", "RUNNING", "PENDING"]
    assert column(jobs, "JobName") == ["plain", "x JobState=FAILED", "two\n   JobState=FAILED"]
    assert jobs[1]["Comment"] == (
        "one JobState=FAILED\n   JobState=FAILED\n\nJobId=99 JobName=y\nlast"
    )
    assert (jobs[1]["WorkDir"], jobs[1]["StdOut"]) == ("/run/c", "/run/c/a b=c.out")


def test_job_fields(captured):
    _, job, array = output.parse_records(captured("jobs"))
    assert (job["CPUs/Task"], job["ReqB:S:C:T"], job["MCS_label"]) == ("1", "0:0:*:*", "N/A")
    assert (job["Nodes"], job["CPU_IDs"]) == ("n3", "1")
    assert (array["ArrayTaskId"], array["Reason"]) == ("1-4%2", "JobHeldUser")


@pytest.mark.parametrize(
    ("genuine", "text", "key"),
    [
        ("Network=(null)", " JobState=FAILED", "Network"),
        ("MCS_label=N/A", " JobState=FAILED", "MCS_label"),
        ("WorkDir=/run/c", "\n   BatchHost=n9\n   Command=x", "WorkDir"),
        ("WorkDir=/run/c", "\n     Nodes=n9 CPU_IDs=0 Mem=1 GRES=", "WorkDir"),
    ],
)
def test_other_free_text(captured, genuine, text, key):
    record = output.split_records(captured("jobs"))[2]
    expected = output.parse_record(record)
    expected[key] += text
    altered = record.replace(genuine, genuine + text)
    assert output.parse_records(altered) == [expected]
    assert parse_job_allocations(altered) == {}


def test_a_field_from_a_later_slurm_ends_free_text(captured):
    record = output.split_records(captured("jobs"))[0]
    last_text = "StdOut=/run/c/slurm-1.out"
    job = output.parse_record(record.replace(last_text, last_text + "\n   Novelty=1"))
    assert (job["StdOut"], job["Novelty"]) == ("/run/c/slurm-1.out", "1")


def test_allocations(captured):
    _, running, pending = map(parse_job_allocations, output.split_records(captured("jobs")))
    gpus = {node: share.gres_indices() for node, share in running.items()}
    assert gpus == {"n1": [0], "n2": [0], "n3": [1]}
    n3 = running["n3"]
    assert n3.memory_mb == 10
    assert n3.gres == (Gres("gpu", "a100", 1, (1,)), Gres("nic", None, 2, ()))
    assert (n3.gres_indices("gpu:a100"), n3.gres_indices("gpu:t4")) == ([1], [])
    assert pending == {}


def test_gres_forms():
    assert parse_gres("gpu:2080:3(IDX:0,2-3),nic:100(CNT:2),shard:3(0/4,3/4)") == (
        Gres("gpu", "2080", 3, (0, 2, 3)),
        Gres("nic", "100", 2, ()),
        Gres("shard", None, 3, (1,)),
    )
    assert parse_gres("") == ()
    with pytest.raises(FormatError, match="Cannot read the allocated GRES"):
        parse_gres("gpu:1(IDX:0")


def test_steps(captured):
    steps = output.parse_records(captured("steps"))
    assert column(steps, "StepId") == ["2.batch", "2.0"]
    assert column(steps, "Name") == ["batch", "s State=FAILED Network=x"]
    assert (steps[1]["State"], steps[1]["Network"]) == ("RUNNING", "(null)")


def test_nodes(captured):
    nodes = output.parse_records(captured("nodes"))
    assert column(nodes, "NodeName") == ["n1", "n2", "n3"]
    assert column(nodes, "Reason") == [None, "bad State=IDLE [disk]\nsecond line", None]
    n2 = nodes[1]
    assert (n2["ReasonSetBy"], n2["Comment"], n2["Weight"]) == ("root", "rack Weight=9\nrow 2", "1")
    assert n2["CfgTRES"] == "cpu=4,mem=100M,billing=4"
    assert parse_node_state(n2["State"]) == ("MIXED", ("DRAIN",))


def test_partitions_and_reservations(captured):
    partitions = output.parse_records(captured("partitions"))
    assert column(partitions, "Default") == ["YES", "NO"]
    (reservation,) = output.parse_records(captured("reservations"))
    assert (reservation["Nodes"], reservation["State"]) == ("n1", "INACTIVE")


@pytest.mark.parametrize("parse", [output.parse_records, output.parse_one_line_records])
@pytest.mark.parametrize("notice", ["", "No jobs in the system\n", "Node x not found\n"])
def test_a_notice_is_no_record(parse, notice):
    assert parse(notice) == []


def test_one_line_form_gives_the_same_fields(captured):
    job = output.parse_records(captured("jobs"))[0]
    first, second = output.parse_one_line_records(captured("job-one-line") * 2)
    assert first == second == job | {"RunTime": first["RunTime"]}


def test_show_config(captured):
    config = output.parse_show_config(captured("config"))
    assert (config["SlurmctldHost[0]"], config["KillWait"]) == ("ctl", "30 sec")
    assert config["SlurmUser"] == "root(0)"
    assert not any(" " in key for key in config)


def test_slurmdbd_has_the_last_word_on_its_config():
    shown = "PrivateData   = none\n\nSlurmDBD configuration:\nPrivateData   = jobs\n"
    assert output.parse_show_config(shown) == {"PrivateData": "jobs"}


@pytest.mark.parametrize(
    ("text", "value"),
    [("12", 12), ("-3", -3), ("0.50", 0.5), ("(null)", None)]
    + [(text, text) for text in ("", "None", "0:0", "100M", "007", "1e3", "nan", "1_0")],
)
def test_coerce(text, value):
    result = output.coerce(text)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("state", "names"),
    [
        ("IDLE+DRAIN*", "IDLE DRAIN NOT_RESPONDING"),
        ("DOWN*+DRAIN", "DOWN DRAIN NOT_RESPONDING"),
        ("IDLE+COMPLETING+DRAIN+RESERVED", "IDLE RESERVED DRAIN COMPLETING"),
        ("idle~", "IDLE POWERED_DOWN"),
        ("MIXED+NOVELTY+CLOUD", "MIXED CLOUD NOVELTY"),
        (["IDLE", "DRAIN"], "IDLE DRAIN"),
    ],
)
def test_node_state(state, names):
    assert parse_node_state(state).names == names.split()


@pytest.mark.parametrize("state", ["", "drained"])
def test_a_summary_of_a_node_state_is_refused(state):
    with pytest.raises(FormatError, match="scontrol show node"):
        parse_node_state(state)
