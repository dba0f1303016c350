import os
import random
import re
from pathlib import Path

import pytest
from rigs.rights import require_root

from atf import UsageError
from atf._backends.base import Consent
from atf._backends.settings import document, lookup
from atf._backends.settings.model import Attached, Control, Owned

FULL = """\
# Our clusters.
version: 1
clusters:
  lab: &lab
    backend: ssh
    consent: modify
    login: qa@login.example.org:2222
    ssh: {config: ssh/config, port: 22, check_host_keys: no}
    hosts:
      controller: ctl
      nodes: {"gpu[08-10]": "{node}-mgmt", "*": "{address}"}
    environment: {LANG: C, RETRIES: 010, EMPTY: ""}
    daemons:
      control: direct
      slurmctld: {unit: slurm-controller}
      slurmd:
        start: |
          site-slurmd up "$ATF_NODE" {x} '$(y)' "$@"
  staging:
    <<: *lab
    consent: read-only
  boxes:
    backend: container
    engine: podman --runtime 'my runc'
    slurm: 24.10
    nodes: 3
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "atf.yaml").write_bytes(data)
        return lookup.clusters(tmp_path)

    return load


def entry(*lines):
    """A file in which the first of these lines of cluster ``lab`` is line 4."""
    return "version: 1\nclusters:\n  lab:\n" + "".join(f"    {line}\n" for line in lines)


def test_every_kind_of_value_is_read(load, tmp_path):
    lab = load(FULL)["lab"]
    assert (lab.backend, lab.consent) == ("ssh", Consent.MODIFY)
    assert (lab.ssh.config, lab.ssh.check_host_keys) == (tmp_path / "ssh/config", False)
    assert list(lab.hosts.nodes) == ["gpu08", "gpu09", "gpu10", "*"]
    assert lab.daemons["slurmctld"] == Control("systemd", unit="slurm-controller")
    assert lab.daemons["slurmdbd"] == Control("direct")


def test_text_stays_as_it_is_spelled(load):
    clusters = load(FULL)
    assert clusters["boxes"] == Owned("boxes", ["podman", "--runtime", "my runc"], "24.10", 3)
    assert clusters["lab"].environment == {"LANG": "C", "RETRIES": "010", "EMPTY": ""}
    start = clusters["lab"].daemons["slurmd"].start
    assert start == """site-slurmd up "$ATF_NODE" {x} '$(y)' "$@"\n"""


def test_an_entry_can_extend_another(load):
    staging = load(FULL)["staging"]
    assert (staging.login, staging.consent) == ("qa@login.example.org:2222", Consent.READ_ONLY)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_it_reads_the_same_however_it_was_saved(load, encoding, line_end):
    assert load(FULL.replace("\n", line_end).encode(encoding)) == load(FULL)


@pytest.mark.parametrize("word", ["read-only", "Read_Only", "READONLY"])
def test_a_choice_may_be_in_any_case(load, word):
    assert load(entry("backend: Local", f"consent: {word}"))["lab"] == Attached("lab", "local")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "is empty"),
        ("- a\n", 1, "must be a mapping"),
        ("clusters: {}\n", 1, "Add the line `version: 1`"),
        ("later: key\nversion: 2\n", 2, "has version 2.*Upgrade"),
        ("version: one\n", 1, "version must be a whole number"),
        ("version: 1\ncluster: {}\n", 2, "Did you mean 'clusters'"),
        ("version: 1\nclusters:\n\tlab: {}\n", 3, "not tabs"),
        ("version: 1\n---\nversion: 1\n", 2, "single document"),
        ("version: 1\nclusters: {sandbox: {backend: local}}\n", 2, "built-in"),
        (b"version: 1\n# caf\xe9\n", 2, "UTF-8"),
        (entry("consent: modify"), 3, "needs a `backend`"),
        (entry("backned: ssh"), 4, "Did you mean 'backend'"),
        (entry("backend: shh"), 4, "Did you mean 'ssh'"),
        (entry("backend: ssh"), 3, "needs a `login`"),
        (entry("backend: ssh", "login: -oProxyCommand=x"), 5, "leading hyphen"),
        (entry("backend: local", "consnet: modify"), 5, "Did you mean 'consent'"),
        (entry("backend: local", "consent: yes"), 5, "one of read-only, modify, disposable"),
        (entry("backend: local", "consent:"), 5, "but it is empty"),
        (entry("backend: local", "sudo: true", "sudo: false"), 6, "already given on line 5"),
        (entry("backend: local", "sudo: [true]"), 5, "true or false, but it is a list"),
        (entry("backend: local", "nodes: 2"), 5, "does not apply to local"),
        (entry("backend: local", "shared_dir: shared"), 5, "absolute path"),
        (entry("backend: local", "ssh:", "  prot: 22"), 6, "Did you mean 'port'"),
        (entry("backend: local", "ssh: {port: 70000}"), 5, "from 1 to 65535"),
        (entry("backend: local", "hosts: {nodes: '{name}'}"), 5, "placeholders"),
        (entry("backend: local", "hosts: {nodes: {'n[1-2]': a, n2: b}}"), 5, "n2 is given"),
        (entry("backend: local", "hosts: {nodes: {'n[2-': a}}"), 5, r"n\[2-"),
        (entry("backend: local", "environment: {A B: c}"), 5, "name of a variable"),
        (entry("backend: local", "daemons: {control: container}"), 5, "backend: container"),
        (entry("backend: container", "projcet: x"), 5, "Did you mean 'project'"),
        (entry("backend: container", "project: x", "gpus: 2"), 6, "does not apply with"),
        (entry("backend: container", "containers: []"), 5, "empty list"),
        (entry("backend: container", "consent: modify"), 5, "always disposable"),
        (entry("backend: container", "slurm: newest"), 5, "not a Slurm to test"),
        (entry("backend: container", 'engine: podman "x'), 5, "No closing quotation"),
        (entry("backend: !!python/name:os.getcwd ''"), 4, "uses the tag"),
        (entry("backend: " + "[" * 10_000), 4, "deeper than 16"),
        (entry("backend: &a [*a]"), 4, "refers to itself"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named_with_its_line(load, tmp_path, text, line, words):
    with pytest.raises(UsageError, match=f"^{re.escape(str(tmp_path))}/atf.yaml:{line}: .*{words}"):
        load(text)


def test_aliases_count_as_what_they_stand_for(load):
    doubling = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    with pytest.raises(UsageError, match="over 50,000 values"):
        load(f"a0: &a0 x\n{doubling}")
    chain = "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(2000))
    with pytest.raises(UsageError, match="aliases nest deeper"):
        load(f"a0: &a0 {{}}\n{chain}")


def test_a_large_file_or_a_pipe_is_refused_unread(load, tmp_path):
    with pytest.raises(UsageError, match="256 KiB"):
        load("#" * (document.MAX_BYTES + 1))
    (tmp_path / "atf.yaml").unlink()
    os.mkfifo(tmp_path / "atf.yaml")
    with pytest.raises(UsageError, match="not a regular file"):
        lookup.clusters(tmp_path)


def test_damage_gives_nothing_but_usage_errors(load):
    generator, refused = random.Random(4), 0
    for _ in range(300):
        at = generator.randrange(len(FULL))
        junk = generator.choice(["", *":{}[]&*!'\"\n\t\0-?%", "<<: ", '"\\ud800"', "~x/"])
        try:
            load(FULL[:at] + junk + FULL[at + generator.randrange(8) :])
        except UsageError as error:
            refused += bool(re.search(r"atf\.yaml:\d+: ", str(error)))
    assert refused > 150


def test_the_nearest_file_upwards_is_used_unless_one_is_named(load, tmp_path, monkeypatch):
    load(FULL)
    (deep := tmp_path / "a/b").mkdir(parents=True)
    assert lookup.cluster("boxes", deep).nodes == 3

    (deep / "other.yaml").write_text(entry("backend: local"))
    monkeypatch.setenv("ATF_CONFIG", str(deep / "other.yaml"))
    assert lookup.cluster("lab", tmp_path).backend == "local"
    monkeypatch.setenv("ATF_CONFIG", str(deep / "absent.yaml"))
    with pytest.raises(UsageError, match=r"ATF_CONFIG names .*absent\.yaml"):
        lookup.cluster("lab", tmp_path)


def test_a_file_that_a_stranger_put_in_an_open_folder_is_not_trusted(load, tmp_path):
    require_root("giving a file away")
    load(FULL)
    tmp_path.chmod(0o1777)
    os.chown(tmp_path / "atf.yaml", 4242, -1)
    with pytest.raises(UsageError, match="belongs to someone else"):
        lookup.clusters(tmp_path)


def test_local_needs_no_file_and_is_read_only(tmp_path):
    assert lookup.cluster("local", tmp_path).consent == Consent.READ_ONLY


def test_an_unknown_cluster_is_answered_with_the_known_ones(load, tmp_path):
    load(FULL)
    with pytest.raises(UsageError, match=r"Did you mean 'staging'\? Choose from sandbox, local"):
        lookup.cluster("stagin", tmp_path)


@pytest.mark.parametrize("page", ["reference/atf-yaml.md", "how-to/real-cluster.md"])
def test_the_examples_in_the_docs_are_valid(load, page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    examples = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    assert examples
    for example in examples:
        assert len(load(example)) > 1
