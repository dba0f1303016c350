import os

import pytest

from atf._errors import FormatError, UsageError
from atf._formats import config_tree
from atf._formats.config import ConfigDraft, ConfigFile
from atf._formats.version import Version

SITE = """\
# Lab cluster
ClusterName=Lab
  killwait = 30   # seconds
KillWait+=5
Epilog=/a
Epilog=/b
NodeName=default RealMemory=100 \\  # shared
    CPUs=2
NodeName=n[1-2] NodeAddr=10.0.0.[8-9] NodeHostname=box Port=7001-7002
NodeName=DEFAULT CPUs=4
NodeName=big RealMemory=1 RealMemory=900 Reason="new disk"
PartitionName=DEFAULT State=UP
PartitionName=p Nodes=n[1-2],\\
big
NodeSet=all Nodes=n[1-2]
"""
SMALL = {"realmemory": "100", "cpus": "2", "nodehostname": "box"}
SITE_RESOLVED = {
    "parameters": {"clustername": "Lab", "killwait": "5"},
    "nodes": {
        "n1": SMALL | {"nodeaddr": "10.0.0.8", "port": "7001"},
        "n2": SMALL | {"nodeaddr": "10.0.0.9", "port": "7002"},
        "big": {"realmemory": "900", "cpus": "4", "reason": "new disk"},
    },
    "partitions": {"p": {"state": "UP", "nodes": "n[1-2],big"}},
}


@pytest.fixture
def load(tmp_path):
    def load(text, **others):
        for name, data in {"slurm.conf": text, **others}.items():
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return ConfigFile(tmp_path / "slurm.conf")

    return load


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(SITE, id="clean"),
        pytest.param(SITE.replace("\n", "\r\n"), id="CRLF"),
        pytest.param("\ufeff" + SITE.partition("\n")[2], id="BOM"),
        pytest.param(b"# caf\xe9 \x85 \x0c A=1\n" + SITE.encode(), id="Latin-1 comment"),
        pytest.param("# one\u2028B=2\n" + SITE, id="Unicode line separator"),
        pytest.param(SITE.rstrip(), id="no final newline"),
        pytest.param(SITE.replace(" Port", "\tPort") + " \n\n", id="tabs and blank lines"),
    ],
)
def test_reads_like_a_clean_file_and_keeps_its_bytes(load, data):
    config = load(data)
    assert config.resolved() == SITE_RESOLVED
    assert config._changed_documents() == {}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A=x#y", "x"),
        (r"A=x\#y\\z\q", r"x#y\zq"),
        (r"A=x\\#y", "x\\"),
        ('A="x y"', "x y"),
        ('A=""', ""),
        ('A=x"y', 'x"y'),
        ("A='x'", "'x'"),
        ("A=b=c", "b=c"),
        ("A=x\\ # note\ny", "xy"),
        ("A=x # note \\\nB=y", "x"),
        ("A=x\\\n\nB=y", "x"),
        ("A=x\\\\\nB=y", "x\\"),
        ("A=x\\", "x"),
        ("A=x\u00a0y", "x\u00a0y"),
    ],
)
def test_value_grammar(load, text, value):
    assert load(text).resolved()["parameters"]["a"] == value


def test_getters(load):
    config = load(SITE)
    assert (config.get("KILLWAIT"), config.get("Nodes"), config.get("Nodes", 1)) == ("5", None, 1)
    assert (config.get_all("epilog"), config.get_all("KillWait")) == (["/a", "/b"], ["5"])
    assert config.records("nodeset") == [("all", {"Nodes": "n[1-2]"})]
    assert config.statements()[:2] == [("ClusterName", "Lab", {}), ("killwait", "30", {})]


def test_a_node_may_have_many_lines_in_gres_conf(load):
    config = load("NodeName=n1 Name=gpu File=/dev/g[0-1]\nNodeName=n1 Name=mps Count=9\n")
    assert [record.fields["Name"] for record in config.records("NodeName")] == ["gpu", "mps"]
    assert config.nodes() == {"n1": {"name": "mps", "count": "9"}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("KillWait=", "empty value"),
        ("KillWait=1 WaitTime=2", "line of its own"),
        ("MailProg=/my mail", "double quotes"),
        ("PartitionName=p Nodes=a,\\\n  b", "found 'b'"),
        (" Include other", "very start of the line"),
        ("NodeName=n[1-99999999]", "too large"),
        ("NodeName=n[1-2] NodeAddr=a[1-99999999]", "too large"),
        ("NodeName=n[1-3] Port=1-2", "Port has 2 values for 3"),
        ("NodeName=n1,n1", "defined twice"),
        ('NodeName=""', "is empty"),
    ],
)
def test_bad_line_is_reported_with_its_place(load, line, cause):
    config = load("Include other\n", other=f"A=\\\n1\n{line}\n")
    with pytest.raises(FormatError, match=f"/other:3: .*{cause}"):
        config.resolved()


def test_too_many_nodes_in_all(load):
    config = load("".join(f"NodeName=r{i}n[1-60000]\n" for i in range(1000)))
    with pytest.raises(FormatError, match=r"slurm\.conf:5: too many nodes"):
        config.nodes()


def test_includes_are_read_in_place(load):
    config = load(
        "ClusterName=Lab\nA=1\nNodeName=DEFAULT CPUs=2\nINCLUDE %c # site\nB=1\nInclude /dev/null",
        lab="A=2\nB=2\nNodeName=n1\n",
    )
    assert (config.get("A"), config.get("B"), config.nodes()) == ("2", "1", {"n1": {"cpus": "2"}})


@pytest.mark.parametrize(
    ("version", "origin", "epilogs"),
    [(Version(22, 5), "/etc/d/b", ["2"]), (Version(24, 11), "/etc/b", ["1", "2"])],
)
def test_rules_that_depend_on_the_version(version, origin, epilogs):
    files = {"/etc/m": b"Include d/a\n", "/etc/d/a": b"Include b\n", origin: b"Epilog=1\nEpilog=2"}
    config = ConfigDraft("/etc/m", files.__getitem__, version=version)
    assert [document.path for document in config._tree.documents] == list(files)
    assert config.get_all("Epilog") == epilogs


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Include slurm.conf", "Include cycle"),
        ("Include ./link", "Include cycle"),
        ("Include absent", "absent: No such file"),
        ("Include .", "Not a regular file"),
        ("Include pipe", "Not a regular file"),
        ("Include *.conf", "each file by name"),
        ('Include "my file"', "one path"),
        ("Include %c.conf", "needs a ClusterName"),
    ],
)
def test_bad_include(load, tmp_path, line, cause):
    (tmp_path / "link").symlink_to("slurm.conf")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FormatError, match=f"/other:2: .*{cause}"):
        load("Include other\n", other=f"A=1\n{line}\n")


@pytest.mark.parametrize(
    ("levels", "copies", "cause"), [(99, 1, "nest too deeply"), (40, 2, "too many Includes")]
)
def test_runaway_includes(levels, copies, cause):
    files = {f"/{i}": f"Include {i + 1}\n".encode() * copies for i in range(levels)}
    with pytest.raises(FormatError, match=rf"/\d+:\d: .*{cause}"):
        ConfigDraft("/0", lambda path: files.get(path, b""))


def test_oversized_files(load, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(10 * config_tree.MAX_BYTES)
    with pytest.raises(FormatError, match=r"slurm\.conf:1: .*huge: .*too large"):
        load("Include huge\n")
    with pytest.raises(FormatError, match="250,000 lines"):
        load("\n" * (config_tree.MAX_LINES + 1))


@pytest.mark.parametrize(
    ("data", "remedy"),
    [(SITE.encode("utf-16"), "as UTF-8"), (SITE.replace("\n", "\r"), "with LF")],
    ids=["UTF-16", "CR"],
)
def test_file_that_slurm_would_misread(load, data, remedy):
    with pytest.raises(FormatError, match=remedy):
        load(data)


def test_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read .*gres\.conf: No such file"):
        ConfigFile(tmp_path / "gres.conf")
