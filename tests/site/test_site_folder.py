"""Reading a site's folder and its dumps."""

import random
import re

import pytest

from atf import FormatError, UsageError
from atf._formats import accounting_dump, mysql_dump
from atf._formats.accounting_dump import Entry
from atf._site.folder import SiteFolder

HEAD = "Cluster - 'lab'\nParent - 'root'\n"


def test_a_folder_with_slurm_conf_is_the_config_directory(lab):
    site = SiteFolder.read(lab["slurm.conf"].parent)

    assert list(site.files) == ["/etc/slurm/slurm.conf"]
    assert site.name_of("/etc/slurm/slurm.conf") == "slurm.conf"


def test_a_repositorys_tools_are_no_part_of_the_site(lab):
    lab["env/pyvenv.cfg"] = lab[".tox/log"] = ""
    lab["env/python"].symlink_to("/usr/bin/env")

    assert list(SiteFolder.read(lab).files) == ["/etc/slurm/slurm.conf"]


def test_no_slurm_conf(tmp_path):
    with pytest.raises(UsageError, match=r"neither etc/slurm/slurm\.conf nor slurm\.conf"):
        SiteFolder.read(tmp_path)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("/etc/hostname", r"slurm\.conf:5: cannot read the included file /etc/hostname"),
        ("../../../../../../etc/hostname", r"slurm\.conf:5: .*not in the site's folder"),
        ("more.conf", r"lab/etc/slurm/more\.conf:2: Include cycle"),
    ],
)
def test_a_bad_include_is_named_with_its_line(lab, target, message):
    lab.append("slurm.conf", f"Include {target}\n")
    lab["more.conf"] = "\nInclude /etc/slurm/slurm.conf\n"

    with pytest.raises(FormatError, match=message):
        SiteFolder.read(lab)


@pytest.mark.parametrize("target", ["/etc/passwd", "../../../outside", "nowhere", "link"])
def test_a_link_must_stay_in_the_folder(lab, target):
    (lab.path.parent / "outside").touch()
    lab["link"].symlink_to(target)

    with pytest.raises(UsageError, match=f"etc/slurm/link is a link to {re.escape(target)}"):
        SiteFolder.read(lab)


def test_links_within_the_folder_are_followed(lab):
    lab["opt/v2/prolog"] = "#!/bin/sh\n"
    lab["opt/current"].symlink_to("v2")
    lab["prolog"].symlink_to("/opt/current/prolog")
    lab["opt/v2/round"].symlink_to("..")

    files = SiteFolder.read(lab).files

    assert files["/opt/current/prolog"] == files["/etc/slurm/prolog"] == (b"#!/bin/sh\n", True)


@pytest.mark.parametrize("names", ["m[1-65535]", "m[1-999999999]", "r[1-999]n[1-999]"])
def test_too_many_nodes(lab, names):
    lab.append("slurm.conf", f"NodeName={names}\n")

    with pytest.raises(UsageError, match=r"slurm\.conf:5: too many nodes.* 65,536"):
        SiteFolder.read(lab)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (HEAD + "User - 'ada':DefaultAccount='phys", 3, "cut short"),
        (HEAD + "User - 'ada:Fairshare=1", 3, "quote missing"),
        (HEAD + "User - 'ada':Fairshare=", 3, "value missing"),
        (HEAD + "User - 'ada':DefaultAccount='a:Fairshare=1:QOS='b'", 3, "quote"),
        (HEAD + "<<<<<<< HEAD", 3, "no line of"),
        (HEAD + "Parent - 'ghosts'", 3, "defines the account ghosts"),
        (HEAD + "Cluster - 'other'", 3, "second cluster"),
        ("User - 'ada'", 1, "before the Cluster line"),
        ("", 1, "ends before its Cluster"),
    ],
)
def test_a_damaged_dump(lab, text, line, message):
    lab["sacctmgr-dump.cfg"] = text

    with pytest.raises(FormatError, match=rf"lab/sacctmgr-dump\.cfg:{line}: .*{message}"):
        SiteFolder.read(lab)


def test_a_dump_as_people_save_it():
    text = "\ufeff# by hand\r\n\r\ncluster - lab\r\n Parent - root \r\n"
    text += "Account - 'a':Description='Ada's lab: room #2':GrpTRES=gres/gpu:a40=2,cpu=1\r\n"

    dump = accounting_dump.parse(text.encode(), "dump")

    fields = [("Description", "Ada's lab: room #2"), ("GrpTRES", "gres/gpu:a40=2,cpu=1")]
    assert dump.entries[2] == Entry(5, "Account", "a", fields)
    assert dump.tres() == ["gres/gpu:a40"]


def test_any_entry_reads_back_as_it_is_written():
    chance = random.Random(12)
    for _ in range(300):
        values = ["".join(chance.choices("ab '#:,=-", k=chance.randrange(9))) for _ in range(3)]
        fields = [(f"Key{n}", v) for n, v in enumerate(values) if not re.search(r":\s*\w+-?=", v)]
        entry = Entry(3, "User", "ada", fields)

        assert accounting_dump.parse(f"{HEAD}{entry}\n".encode(), "dump").entries[2] == entry


def test_of_a_whole_servers_dump_only_slurms_database_is_kept():
    text = (
        b"-- MySQL dump 10.13\nUSE `mysql`;\nDROP TABLE user;\nCREATE DATABASE `acct`;\n"
        b"USE `acct`;\nCREATE TABLE `cluster_table` (x text) COLLATE=utf8mb4_0900_ai_ci;\n"
        b"-- Dump completed\n"
    )

    lines = mysql_dump.portable(text, "all.sql").split(b"\n")

    assert lines[1:5] == [b""] * 4
    assert lines[5] == b"CREATE TABLE `cluster_table` (x text) COLLATE=utf8mb4_general_ci;"
    with pytest.raises(FormatError, match=r"all\.sql:6: the dump breaks off"):
        mysql_dump.portable(text[:-25], "all.sql")
