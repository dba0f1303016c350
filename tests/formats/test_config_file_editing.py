import random
from pathlib import Path

import pytest

from atf._errors import FormatError, UsageError
from atf._formats import config_syntax
from atf._formats.config import ConfigDraft


def load(text, **others):
    files = {f"/{name}": data.encode() for name, data in {"main": text, **others}.items()}

    def read(path):
        if path not in files:
            raise FileNotFoundError(path)
        return files[path]

    return ConfigDraft("/main", read)


def text_of(config):
    return config.changes()["/main"].decode()


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("  key = 1\t# why\n", 2, "  key = 2\t# why\n"),
        ("Key=1\nKEY=2", 3, "Key=1\nKEY=3"),
        ('Key="a"\n', "b", 'Key="b"\n'),
        ("Key=a\n", "x #y\\", 'Key="x \\#y\\\\"\n'),
        ("Key=a\n", "", 'Key=""\n'),
        ("Key=a\n", True, "Key=yes\n"),
        ("Key=a\n", [Path("/b"), 1], "Key=/b,1\n"),
        ("Key=\\\na\n", "b", "Key=\\\nb\n"),
        ("Key=a,\\\nb,\\\nc\n", "a,x,c", "Key=a,\\\nx,\\\nc\n"),
        ("Key=a\\ # why\nb\nZ=1\n", "x", "Key=x\\ # why\n\nZ=1\n"),
        ("\ufeffKey=1\r\n", 2, "\ufeffKey=2\r\n"),
        ("#Key=1\r\nA=1", 2, "#Key=1\r\nA=1\r\nKey=2\r\n"),
        ("A=1 \\", 2, "A=1 \\\n\nKey=2\n"),
        ("Key 1\n", 2, "Key 1\nKey=2\n"),
        ("Key=1 # why\nA=1\nkey=\\\n2\n", None, "# why\nA=1\n"),
    ],
)
def test_set(before, value, after):
    config = load(before)
    config.set("Key", value)
    assert text_of(config) == after


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("Key", "1\nSlurmUser=root"),
        ("Key", "1\r"),
        ("Key", "a\0"),
        ("Key", 'say "hi"'),
        ("Key", '"quoted"'),
        ("Key", b"bytes"),
        ("Key", {"a": 1}),
        ("A=1\nB", "1"),
        ("", "1"),
        ("NodeName", "n1"),
        ("Include", "other"),
    ],
)
def test_what_would_not_read_back_is_refused(key, value):
    config = load("Key=0\n")
    with pytest.raises(UsageError):
        config.set(key, value)
    assert config.changes() == {}


def test_edit_goes_to_the_file_whose_line_wins():
    config = load("A=1\nInclude more\nB=1\n", more="A=2\nB=2\n")
    config.set("A", 9)
    assert config.changes() == {"/more": b"A=9\nB=2\n"}
    config.unset("B")
    assert config.changes() == {"/main": b"A=1\nInclude more\n", "/more": b"A=9\n"}


def test_accumulating_key():
    config = load("Epilog=/a # first\nZ=1\n")
    config.append("Epilog", "/b")
    assert text_of(config) == "Epilog=/a # first\nEpilog=/b\nZ=1\n"
    config.set("Epilog", "/c")
    assert text_of(config) == "# first\nEpilog=/c\nZ=1\n"
    config.set("Epilog", ["/d", "/e"])
    assert config.get_all("Epilog") == ["/d", "/e"]


def test_comma_lists():
    config = load("Flags=Defer,bf_interval=30,n[1,3]\n")
    config.add("Flags", "defer")
    config.remove("Flags", "bf_interval=1")
    config.remove("Other", "x")
    assert config.changes() == {}
    config.add("Flags", "BF_interval=1,new")
    assert config.get("Flags") == "Defer,BF_interval=1,n[1,3],new"
    config.remove("Flags", ["bf_interval", "n[1,3]", "DEFER"])
    assert text_of(config) == "Flags=new\n"
    config.remove("Flags", "new")
    assert text_of(config) == ""


def test_lines_in_another_grammar():
    config = load("optional /a.so x=1\nrequired /b.so\n")
    config.unset("REQUIRED")
    config.append_text("required /c.so 'y'\nA=1")
    assert text_of(config) == "optional /a.so x=1\nrequired /c.so 'y'\nA=1\n"
    assert config.statements()[1:] == [("required", "/c.so 'y'", {}), ("A", "1", {})]


def test_edits_that_change_which_files_are_read():
    config = load("ClusterName=a\nInclude %c\n", a="X=1\n", b="X=2\n", c="Y=3\n")
    config.set("ClusterName", "b")
    config.append_text("Include c")
    before = config.changes()
    with pytest.raises(FormatError, match="main:4: Include cycle"):
        config.append_text("Include main")
    with pytest.raises(FormatError, match="cannot read"):
        config.set("ClusterName", "absent")
    assert (config.get("X"), config.get("Y"), config.changes()) == ("2", "3", before)


def test_set_node_splits_a_range():
    config = load(" NodeName=n[1-5]  NodeAddr=a[5-9] NodeHostname=h Port=11-15 CPUs=2 # rack\r\n")
    config.set_node("n3", CPUs=None, Gres="gpu:1")
    assert text_of(config) == (
        " NodeName=n[1-2]  NodeAddr=a[5-6] NodeHostname=h Port=11-12 CPUs=2 # rack\r\n"
        " NodeName=n3 NodeAddr=a7 NodeHostname=h Port=13 Gres=gpu:1\r\n"
        " NodeName=n[4-5] NodeAddr=a[8-9] NodeHostname=h Port=14-15 CPUs=2\r\n"
    )


def test_set_node_pairs_new_ports_with_the_names():
    config = load("NodeName=n[1-3]\nNodeName=m\n")
    config.set_node(["m", "n[2-3]"], Port="1-3")
    assert text_of(config) == "NodeName=n1\nNodeName=n[2-3] Port=2-3\nNodeName=m Port=1\n"


@pytest.mark.parametrize(
    ("default", "before", "fields", "after"),
    [
        ("", " features=a", {"Feature": "b"}, " features=b"),
        ("", " CPUs=8 Procs=4", {"Procs": 2}, " CPUs=2 Procs=4"),
        ("", " CPUs=8 Procs=4", {"cpus": None}, ""),
        ("CPUs=8", " Procs=4", {"Procs": 2}, " CPUs=2"),
        ("", " SocketsPerBoard=2", {"Sockets": 4}, " Sockets=4"),
        ("", " Weight=1 Weight=2", {"Weight": 3}, " Weight=1 Weight=3"),
        ("", " \\\n  A=1 \\\n  B=2", {"A": None, "C": 3}, " \\\n  B=2 C=3"),
        ("", " \\ # why\n  A=1", {"A": None}, " \\ # why\n"),
    ],
)
def test_node_fields(default, before, fields, after):
    config = load(f"NodeName=DEFAULT {default}\nNodeName=n{before}\n")
    config.set_node("n", **fields)
    assert text_of(config) == f"NodeName=DEFAULT {default}\nNodeName=n{after}\n"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda config: config.set_node("n[1-9]", CPUs=1), r"no node 'n\[3-9\]'"),
        (lambda config: config.set_node("n1", CPUs=1, Reason="a\nb"), "cannot hold"),
        (lambda config: config.set_node("n1", Sockets=2), "Set SocketsPerBoard instead"),
        (lambda config: config.set_node("n1", Port="1-2"), "2 values for 1"),
        (lambda config: config.set_node("n1", NodeName="x"), "names the record"),
        (lambda config: config.add_node("n[2-3]"), "already has the node.* 'n2'"),
        (lambda config: config.remove_node([]), "No node is named"),
        (lambda config: config.remove_partition("P"), "It has: p"),
        (lambda config: config.add_record("KillWait", "1", A=1), "takes no fields"),
        (lambda config: config.append_text("a\0"), "NUL"),
    ],
)
def test_refused_edit_changes_nothing(edit, cause):
    config = load("NodeName=DEFAULT SocketsPerBoard=1\nNodeName=n[1-2]\nPartitionName=p\n")
    with pytest.raises(UsageError, match=cause):
        edit(config)
    assert config.changes() == {}


def test_adding_and_removing_records():
    config = load("NodeName=n[1-3] Port=[1-3]\nPartitionName=p Nodes=ALL # old")
    config.add_node("m[1-2]", Port="8-9")
    config.remove_node("n2,m1")
    config.set_partition("q", Nodes="m2", Default=True, MaxTime=None)
    config.set_partition("q", Default=False)
    config.remove_partition("p")
    config.add_record("Name", "gpu", File="/dev/g0")
    assert text_of(config) == (
        "NodeName=n[1,3] Port=1,3\nNodeName=m2 Port=9\n# old\n"
        "PartitionName=q Nodes=m2 Default=no\nName=gpu File=/dev/g0\n"
    )


def random_text(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=rng.randrange(length)))


def test_random_values_read_back_from_any_surroundings():
    rng = random.Random(2)
    for _ in range(2000):
        noise = random_text(rng, ["K=", "a", ",", "\\", "\n", "\r\n", " ", "#", '"', "\\\n"], 12)
        value = random_text(rng, "a, \t#\\=é'", 8)
        config = load(noise)
        assert config.changes() == {}
        others = [each for each in config.statements() if each.key != "K"]
        config.set("K", value)
        saved = load(config.changes().get("/main", noise.encode()).decode())
        assert ("K", value, {}) in saved.statements(), (noise, value)
        assert [each for each in saved.statements() if each.key != "K"] == others, (noise, value)


def test_the_fast_paths_agree_with_the_grammar():
    rng = random.Random(3)
    for _ in range(3000):
        raw = random_text(rng, ["K=a", " ", " ", "K", "=", "+", '"', "\t", "#", "\\", "\\\n"], 6)
        key, word = config_syntax.opening(raw)
        assert key == config_syntax.head(raw)[0].lower()
        assert word in (None, config_syntax.first_value(raw))
        if (plain := config_syntax.plain_fields(raw)) is not None:
            assert plain == {key.lower(): value for key, value in config_syntax.pairs(raw)}


def test_random_node_edits_touch_only_their_nodes():
    rng = random.Random(4)
    for _ in range(40):
        config = load("NodeName=n[08-12],x \\ # why\n NodeAddr=a[6,1-5] Port=1-6 Weight=1")
        expected = config.nodes()
        while expected:
            names = rng.sample(list(expected), rng.randint(1, len(expected)))
            if rng.random() < 0.3:
                config.remove_node(names)
                expected = {name: own for name, own in expected.items() if name not in names}
            else:
                weight = str(rng.randrange(2, 99))
                config.set_node(names, Weight=weight)
                for name in names:
                    expected[name]["weight"] = weight
            assert list(load(text_of(config)).nodes().items()) == list(expected.items())
            assert text_of(config).count("# why") == 1
