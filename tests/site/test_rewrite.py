"""From a site's files to its twin's, without a sandbox."""

import pytest

from atf._formats.config import ConfigDraft
from atf._formats.version import Version
from atf._site.folder import SiteFolder
from atf._site.rewrite import rewrite
from atf._site.target import Target

PLUGINS = {"job_submit/lua", "auth/jwt"}
USERS = {"root": 0, "slurm": 990, "atf": 1000}
TARGET = Target(
    Version(26, 5), PLUGINS, "disabled", "198.18.0.1", "/log", "/run", USERS, "atf", "slurm", 32
)


def twin_of(folder):
    return rewrite(SiteFolder.read(folder), TARGET)


def config(files, name="slurm.conf"):
    return ConfigDraft(f"/etc/slurm/{name}", lambda path: files[path].content)


def change(twin, key):
    [found] = [each for each in twin.changes if each.key == key]
    return found


def test_each_setting_that_differs_is_listed_and_no_line_moves(observatory):
    observatory.replace("slurm.conf", "task/cgroup", "task/cgroup,\\\ntask/affinity # why")
    twin = twin_of(observatory)

    before, after = (config(files).resolved() for files in (twin.folder.files, twin.files))

    settings = before["parameters"], after["parameters"]
    differing = {key for key, _ in settings[0].items() ^ settings[1].items()}
    assert differing == {c.key.lower() for c in twin.changes if c.file.endswith("slurm.conf")}
    assert before["partitions"] == after["partitions"]
    for name, fields in before["nodes"].items():
        assert after["nodes"][name] == {**after["nodes"][name], **fields}
    texts = (files["/etc/slurm/slurm.conf"].content for files in (twin.folder.files, twin.files))
    assert len({text.split(b"\n").index(b"GresTypes=gpu") for text in texts}) == 1


def test_each_node_gets_a_port_that_nothing_else_has(lab):
    lab.append("slurm.conf", "SrunPortRange=17002-17999\nNodeName=m[1-3] NodeAddr=10.0.0.[1-3]\n")

    nodes = config(twin_of(lab).files).nodes()

    assert [node["port"] for node in nodes.values()] == ["17001", *map(str, range(18000, 18004))]
    assert {node["nodeaddr"] for node in nodes.values()} == {"198.18.0.1"}


def test_the_largest_site_has_a_place_for_each_node(lab):
    lab.append("slurm.conf", "NodeName=m[1-65534]\n")
    twin = twin_of(lab)

    places = {(node["nodeaddr"], node["port"]) for node in config(twin.files).nodes().values()}

    assert len(places) == 65_536
    assert "only one can run jobs" in change(twin, "Port").why


@pytest.mark.parametrize(
    ("gres", "described", "added"),
    [
        ("gpu:2", "AutoDetect=rsmi", ["File=/dev/nvidia[0-1] Flags=amd_gpu_env"]),
        (
            "gpu:a100:1,gpu:1g.5gb:7,shard:8",
            "NodeName=g1 AutoDetect=nrt\nNodeName=g1 Name=gpu Type=a100 Count=1",
            ["Type=a100 File=/dev/nvidia0", "Type=1g.5gb File=/dev/nvidia[1-7]"],
        ),
        ("gpu:t4:2", "AutoDetect=nvml\nName=gpu Type=t4 File=/dev/nvidia[2-3]", []),
    ],
)
def test_autodetect_gives_way_to_the_gpus_of_slurm_conf(lab, gres, described, added):
    lab.append("slurm.conf", f"NodeName=g1 Gres={gres}\n")
    lab["gres.conf"] = described
    twin = twin_of(lab)

    lines = twin.files["/etc/slurm/gres.conf"].content.decode().splitlines()

    assert lines[described.count("\n") + 1 :] == [f"NodeName=g1 Name=gpu {text}" for text in added]
    assert "AutoDetect=off" in lines[0]
    assert "Count" not in "".join(lines)
    assert twin.devices


def test_what_is_missing_is_named(lab):
    lab.append("slurm.conf", "Epilog=/opt/gone\nJobSubmitPlugins=lua,ours\nMpiDefault=pmix\n")
    lab["job_submit.lua"] = ""
    lab["plugstack.conf"] = "include plugstack.d/*\n"
    lab["etc/slurm/plugstack.d/a"] = "# containers\nrequired /usr/lib/box.so\n"
    twin = twin_of(lab)

    assert "/opt/gone is missing" in change(twin, "Epilog").why
    assert "no plugin mpi/pmix" in change(twin, "MpiDefault").why
    spank, filters = change(twin, "SPANK"), change(twin, "JobSubmitPlugins")
    assert (spank.file, spank.line, spank.was) == ("etc/slurm/plugstack.d/a", 2, "/usr/lib/box.so")
    assert (filters.line, filters.now, filters.is_refused) == (6, "lua", True)


def test_no_change_shows_a_password(lab):
    lab.append(
        "slurm.conf",
        "JobCompType=jobcomp/elasticsearch\nJobCompLoc=https://me:hunter22@search.invalid/jobs\n",
    )
    lab["slurmdbd.conf"] = "StoragePass=hunter22\n"

    assert "hunter22" not in repr(twin_of(lab).changes)


def test_a_bom_is_taken_off_and_counts_as_refused(lab):
    lab["slurm.conf"] = "\ufeff" + lab["slurm.conf"].read_text().replace("\n", "\r\n")
    twin = twin_of(lab)

    assert twin.files["/etc/slurm/slurm.conf"].content.startswith(b"ClusterName=lab\r\n")
    assert [each.key for each in twin.changes if each.is_refused] == ["BOM"]


def test_users_keep_their_ids_and_groups_where_they_can(lab):
    lab.append("slurm.conf", "SlurmUser=batch\nPartitionName=p Nodes=n1 AllowGroups=staff,other\n")
    lab["etc/passwd"] = "ada:x:5001:700:::\nbob:x:1234567:700:::\n"
    lab["etc/group"] = "people:x:700:\nstaff:x:701:ada\n"
    twin = twin_of(lab)

    assert twin.users == {"batch": (2000, 2000), "ada": (5001, 700), "bob": (2001, 700)}
    assert twin.groups["staff"] == (701, ("ada",))
    assert (change(twin, "AllowGroups").was, change(twin, "users").was) == ("other", "'bob'")


def test_an_old_dump_gets_the_qos_that_are_in_use(observatory):
    lines = observatory["sacctmgr-dump.cfg"].read_text().splitlines(keepends=True)
    observatory["sacctmgr-dump.cfg"] = "".join(lines[3:])

    assert change(twin_of(observatory), "QOS").now == "lenses,transient,visitor"


def test_the_folders_that_scripts_mention_are_supplied(lab):
    lab["opt/hook"] = """#!/bin/sh
        # /not/in/comments/x
        BASE=/local/jobs LOG="/var/log/site/hook.log"
        [ -d /lustre/work ] && mkdir "$BASE/$ID" "/fast/$ID" >>$LOG 2>/dev/null
        /usr/bin/logger "$(cat /opt/hook)"
    """

    expected = {"/local/jobs", "/var/log/site", "/lustre/work", "/fast", "/opt"}
    assert twin_of(lab).assumed_directories == expected
