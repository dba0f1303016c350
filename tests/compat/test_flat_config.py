"""Flat reading, writing and requiring of config files, while no daemon runs."""

from pathlib import Path

import pytest

import atf
from atf._compat import state
from atf._compat.node_tokens import provide_tokens

Failed, Skipped = pytest.fail.Exception, pytest.skip.Exception


@pytest.fixture(autouse=True)
def first_config():
    atf.backup_config_file()
    yield
    atf.restore_config_file()


def text(name="slurm.conf"):
    return Path(atf.properties["slurm-config-dir"], name).read_text()


def written(name, **options):
    return atf.get_config_parameter(name, live=False, **options)


def node_field(key):
    return {name: fields.get(key) for name, fields in atf.get_nodes(live=False).items()}


def test_a_file_is_read_with_numbers_and_nested_records():
    atf.set_config_parameter("KillWait", "5 # it's short\n#MinJobAge=1\nEpilog=/A/b")
    config = atf.get_config(live=False)
    assert (config["KillWait"], config["Epilog"]) == (5, "/A/b")
    assert config["PartitionName"] == {"primary": {"Nodes": "ALL", "Default": "YES"}}
    assert (written("killwait"), written("EPILOG")) == ("5", "/a/b")
    assert written("MinJobAge", default="Kept") == "Kept"
    assert atf.get_config(live=False, source="absent") == {}
    assert written("SlurmUser", source="dbd") == "slurm"
    with pytest.raises(Failed, match="live=False"):
        atf.get_config(source="gres")


def test_setting_replaces_every_line_and_appends():
    atf.set_config_parameter("partitionname", {"A": {"Nodes": "ALL"}, "b": {}})
    assert text().endswith("\npartitionname=A Nodes=ALL\npartitionname=b\n")
    assert "primary" not in text()
    atf.set_config_parameter("PartitionName", None)
    assert "artition" not in text()

    atf.set_config_parameter("required", "/Lib.so a=1", source="plugstack", delimiter=" ")
    atf.require_config_parameter("required", "/Lib.so a=1", source="plugstack", delimiter=" ")
    assert text("plugstack.conf") == "required /Lib.so a=1\n"


@pytest.mark.parametrize(
    ("before", "arguments", "after"),
    [
        ("Debug", ("debug",), "Debug"),
        ("info", (["debug2", "INFO"],), "info"),
        ("error", (("debug2", "info"),), "debug2"),
        (10, (5, ">="), "10"),
        (10, (5, "<="), "5"),
        ("infinite", (5, ">="), "5"),
        (None, (5, "<="), "5"),
        (3, (5, lambda value: value is not None and value <= 5), "3"),
        ("a,b", ("b,a",), "b,a"),
        ("x", (None,), None),
    ],
)
def test_a_requirement_writes_only_if_it_is_unmet(before, arguments, after):
    atf.set_config_parameter("SomeFlags", before)
    atf.require_config_parameter("SomeFlags", *arguments)
    assert atf.ConfigFile(atf.slurm_config_file).get("SomeFlags") == after


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: atf.require_config_parameter("KillWait", 1, "!="),
        lambda: atf.require_config_parameter("KillWait", []),
        lambda: atf.require_config_parameter("KillWait", [1, 2], ">="),
        lambda: atf.require_config_parameter_includes("DebugFlags", []),
        lambda: atf.require_config_parameter_includes("DebugFlags", ("a", "b", "c")),
        lambda: atf.require_config_file("slurm.conf", ""),
        lambda: atf.require_config_file("../passwd", ""),
        lambda: atf.require_nodes(1, ["CPUs", 2]),
        lambda: atf.set_node_parameter("node7", "CPUs", 2),
        lambda: atf.set_partition_parameter("absent", "MaxTime", 2),
    ],
)
def test_misuse_fails_and_changes_nothing(misuse):
    before = text()
    with pytest.raises(Failed):
        misuse()
    assert text() == before


def test_items_of_a_list():
    name = "SchedulerParameters"
    atf.require_config_parameter_includes(name, ("bf_interval", 30))
    atf.require_config_parameter_includes(name, ["defer", "bf_continue"])
    atf.require_config_parameter_includes(name, ["nohold_on_prolog_fail", "DEFER"])
    atf.require_config_parameter_includes(name, ("bf_interval", 1))
    atf.require_config_parameter_excludes(name, "bf_interval")
    assert written(name) == "bf_interval=1,defer"
    assert atf.config_parameter_includes(name, "Defer", live=False)
    assert not atf.config_parameter_includes(name, "bf_interval", live=False)

    atf.add_config_parameter_value(name, 7)
    atf.require_config_parameter_excludes(name, "defer")
    assert written(name) == "bf_interval=1,7"
    for item in (7, "BF_INTERVAL=1"):
        atf.remove_config_parameter_value(name, item)
    assert name not in text()


def test_an_absent_plugin_skips_unless_there_is_an_alternative():
    with pytest.raises(Skipped, match="plugin switch/pigeon"):
        atf.require_config_parameter("SwitchType", "switch/pigeon")
    with pytest.raises(Skipped, match="plugin job_submit/pigeon"):
        atf.require_config_parameter_includes("JobSubmitPlugins", "pigeon")
    atf.require_config_parameter("SelectType", ["select/pigeon", "select/linear"])
    assert written("SelectType") == "select/linear"


def test_whole_files_belong_to_slurm():
    atf.require_config_file("job_submit.lua", "-- it's $HOME\r\n")
    atf.require_config_parameter("", "", source="topology")
    directory = Path(atf.properties["slurm-config-dir"])
    assert (directory / "job_submit.lua").read_bytes() == b"-- it's $HOME\r\n"
    assert (directory / "topology.conf").owner() == "slurm"


def test_nodes_are_added_by_the_full_count_and_node0_makes_way():
    assert atf.require_nodes(1) == ["node0"]
    assert atf.require_nodes(2, [("Features", "f1")]) == ["node1", "node2"]
    assert atf.require_nodes(2, [("Features", "f2")]) == ["node3", "node4"]
    assert atf.require_nodes(1, [("Features", "f1")]) == ["node1", "node2"]
    assert atf.require_nodes(4) == ["node1", "node2", "node3", "node4"]
    atf.clean_slurm_conf_nodes()
    assert node_field("Features") == {"node1": "f1", "node2": "f1", "node3": "f2", "node4": "f2"}
    assert list(node_field("Port").values()) == [6821, 6822, 6823, 6824]


@pytest.mark.parametrize(
    ("wanted", "qualifies"),
    [
        (("CPUs", "8"), True),
        (("CPUs", 9), False),
        (("CPUS", 1), False),
        (("RealMemory", 1), False),
        (("Cores", 8), True),
        (("Cores", 9), False),
        (("Gres", "gpu:9,nic:1"), True),
        (("Gres", "gpu:a:10"), True),
        (("Gres", "gpu:b:1"), False),
        (("Gres", "gpu:11"), False),
    ],
)
def test_which_nodes_qualify(wanted, qualifies):
    shape = [("CPUs", 8), ("Gres", "gpu:a:10 Sockets=2"), ("Gres", "nic:1"), ("Cores", 4)]
    assert atf.require_nodes(1, shape) == ["node1"]
    assert atf.require_nodes(1, [wanted]) == (["node1"] if qualifies else ["node2"])


def test_one_node_of_a_range_is_changed_alone():
    atf.require_nodes(3, [("CPUs", 2)])
    atf.set_node_parameter("node2", "CPUs", None)
    assert node_field("CPUs") == {"node0": None, "node1": 2, "node2": None, "node3": 2}
    assert list(node_field("Port").values()) == [6820, 6821, 6822, 6823]


def test_nodes_get_tokens_that_the_certificate_scripts_accept(tmp_path):
    atf.make_bash_script("get", f"cat {tmp_path}/${{1}}_token.txt")
    atf.make_bash_script("validate", f'grep -qx "$1" {tmp_path}/node_token_list.txt')
    scripts = f"get_node_token_script={tmp_path}/get,validate_node_script={tmp_path}/validate"
    atf.set_config_parameter("CertmgrParameters", scripts)
    provide_tokens(state.engine(), ["n1", "n2", "n1"])
    atf.run_command("./validate $(./get n1) && ./validate $(./get n2)", user="slurm", fatal=True)
    assert atf.run_command_output("wc -l <node_token_list.txt", user="slurm") == "2\n"
