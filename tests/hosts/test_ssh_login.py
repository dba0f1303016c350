"""Reaching a host: ssh config, host keys, identities, logins and sudo."""

import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rigs.runs import eventually
from rigs.ssh import SSHD_LOG, put

from atf._errors import EnvironmentFailure, Unavailable, UsageError
from atf._hosts import openssh, ssh
from atf._hosts.base import HostUnreachable


@pytest.fixture
def config(rig, tmp_path):
    """Writes an ssh config: the given text, and then the rig's own."""

    def config(text):
        path = tmp_path / "config"
        path.write_text(f"{text}\nMatch all\nInclude {rig.ssh_config}\n")
        return path

    return config


@pytest.fixture
def scratch(rig):
    """The name of a host whose sshd settings and guest account may be changed."""
    yield "scratch"
    rig.console("scratch", "usermod -s /bin/bash guest; rm -f /home/guest/.*rc")
    rig.restart_sshd("scratch")


@pytest.fixture
def agent(tmp_path, monkeypatch):
    path = tmp_path / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
        yield lambda key: subprocess.run(["ssh-add", "-q", key], check=True)
        process.terminate()


def keygen(path, *options):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", *options, "-f", path], check=True
    )
    return path


def public(key):
    return key.with_name(f"{key.name}.pub").read_text()


def whoami(host):
    return host.run("echo $(id -un)@$(hostname)").check().stdout.strip()


def test_one_lazy_connection_serves_all_users_and_threads(rig, connect):
    before = rig.logins("login")
    host = connect()
    assert rig.logins("login") == before
    users = [None, "root", "slurm"] * 8
    with ThreadPoolExecutor(3) as pool:
        names = list(pool.map(lambda user: host.run("id -un", user=user).stdout.strip(), users))
    assert names == [user or "atf" for user in users]
    assert rig.logins("login") == before + 1


def test_server_that_allows_one_session(rig, connect, scratch):
    rig.restart_sshd(scratch, "MaxSessions 1")
    host = connect(scratch)
    sleeper = host.spawn("sleep 600")
    assert whoami(host) == "atf@scratch"
    assert sleeper.poll() is None


def test_jump_hosts_chain(rig, connect, config):
    assert whoami(connect("innermost")) == "atf@innermost"
    direct = config("ProxyJump none")
    with rig.as_client():
        with pytest.raises(EnvironmentFailure, match=r"(?s)Cannot reach innermost.*No route"):
            whoami(connect("innermost", ssh_config=direct))
        jump = "guest@jump:22,inner"
        assert whoami(connect("innermost", ssh_config=direct, jump=jump)) == "atf@innermost"


def test_jump_host_behind_itself_is_refused(connect, config):
    with pytest.raises(UsageError, match="ProxyJump none"):
        whoami(connect(ssh_config=config("ProxyJump jump")))


def test_proxy_command_explains_its_failure(connect, config):
    proxy = config("""ProxyCommand sh -c 'echo "no way to %n as %r, 100%%" >&2'""")
    with pytest.raises(EnvironmentFailure, match="no way to login as atf, 100%"):
        whoami(connect(ssh_config=proxy))


def test_arguments_override_the_config(rig, connect, scratch, tmp_path):
    rig.restart_sshd(scratch, "Port 22\nPort 2222")
    known = tmp_path / "known 100% hosts"
    known.write_text(f"[{rig.addresses[scratch]}]:2222 {public(rig.directory / 'scratch.key')}")
    assert whoami(connect(scratch, user="guest", port=2222, known_hosts=known)) == "guest@scratch"
    assert whoami(connect("guest@scratch:2222", known_hosts=known)) == "guest@scratch"
    with rig.as_client():
        options = {"ssh_config": "/dev/null", "identity_file": rig.key, "known_hosts": known}
        assert whoami(connect(f"root@{rig.addresses[scratch]}:2222", **options)) == "root@scratch"


@pytest.mark.parametrize(
    ("destination", "options", "message"),
    [
        ("login", {"ssh_config": "/no/config"}, "/no/config"),
        ("login", {"identity_file": "/no/key"}, "identity file /no/key does not exist"),
        ("login", {"port": 70000}, "Bad port"),
        ("-oBatchMode=yes", {}, "ssh rejects"),
    ],
)
def test_bad_settings_are_named(connect, destination, options, message):
    with pytest.raises(UsageError, match=message):
        whoami(connect(destination, **options))


def test_unknown_host_key_is_refused_unless_waived(rig, connect, config, tmp_path):
    known = tmp_path / "known"
    known.touch()
    before = rig.logins("login")
    with pytest.raises(EnvironmentFailure, match=r"(?s)verification failed.*Connect once"):
        whoami(connect(known_hosts=known))
    assert rig.logins("login") == before
    assert whoami(connect(known_hosts=known, check_host_keys=False)) == "atf@login"
    assert known.read_text() == ""

    whoami(connect(known_hosts=known, ssh_config=config("StrictHostKeyChecking accept-new")))
    assert whoami(connect(known_hosts=known)) == "atf@login"


def test_changed_host_key_comes_with_a_remedy_that_works(rig, connect, config, tmp_path):
    known = tmp_path / "known hosts"
    known.write_text(f"{rig.addresses['login']} {public(rig.key)}")
    options = {"known_hosts": known, "ssh_config": config("StrictHostKeyChecking accept-new")}
    with pytest.raises(EnvironmentFailure, match="HAS CHANGED") as failure:
        whoami(connect(**options))
    subprocess.run(shlex.split(re.search("ssh-keygen .*", str(failure.value))[0]), check=True)
    assert whoami(connect(**options)) == "atf@login"


def test_jump_host_key_and_revocation_are_checked(rig, connect, tmp_path):
    known = tmp_path / "known"
    revoked = f"@revoked * {public(rig.directory / 'jump.key')}"
    known.write_text(rig.known_hosts.read_text() + revoked)
    with pytest.raises(EnvironmentFailure, match=f"{rig.addresses['jump']} was revoked"):
        whoami(connect("inner", known_hosts=known))


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_known_hosts_as_people_have_it(rig, connect, config, scratch, tmp_path, kind):
    """Hashed, under an alias, with CRLF, and holding only the server's less preferred key."""
    key = keygen(tmp_path / "key", "-t", kind, *(["-b", "2048"] if kind == "rsa" else []))
    rig.console(scratch, put("/etc/ssh/second_key", key.read_text(), 0o600))
    rig.restart_sshd(scratch, "HostKey /etc/ssh/second_key")
    known = tmp_path / "known hosts"
    known.write_text(f"# comment\n\nalias {public(key)}")
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True)
    known.write_bytes(known.read_bytes().replace(b"\n", b"\r\n"))
    text = f'HostKeyAlias alias\nUserKnownHostsFile /no/such/file "{known}"'
    assert whoami(connect(scratch, ssh_config=config(text))) == "atf@scratch"


@pytest.mark.parametrize("way", ["authority", "command", "proxy", "portless"])
def test_every_way_in_which_ssh_trusts_a_host(rig, connect, config, scratch, tmp_path, way):
    address, known = rig.addresses[scratch], tmp_path / "known"
    line = f"{address} {public(rig.directory / 'scratch.key')}"
    (source := tmp_path / "source").write_text(line)
    known.touch()
    text, server = f"UserKnownHostsFile {known}\n", ""
    if way == "authority":
        authority = keygen(tmp_path / "authority")
        (key := tmp_path / "host.pub").write_text(public(rig.directory / "scratch.key"))
        sign = ["ssh-keygen", "-qs", authority, "-hI", "id", "-n", address, key]
        subprocess.run(sign, check=True)
        rig.console(scratch, put("/etc/ssh/cert", (tmp_path / "host-cert.pub").read_text()))
        known.write_text(f"@cert-authority * {public(authority)}")
        server = "HostCertificate /etc/ssh/cert"
    elif way == "command":
        text += f"KnownHostsCommand /bin/cat {source}"
    elif way == "proxy":
        relay = re.search("ProxyCommand (.*)", rig.ssh_config.read_text())[1]
        text += f"ProxyCommand sh -c 'cp {source} {known}; exec {relay}'"
    else:
        known.write_text(line)
        text, server = text + "Port 2222", "Port 2222"
    rig.restart_sshd(scratch, server)
    assert whoami(connect(scratch, ssh_config=config(text))) == "atf@scratch"
    with pytest.raises(HostUnreachable):
        whoami(connect("login", ssh_config=config(text)))


def test_login_that_the_user_holds_open_is_shared_and_left(rig, connect, config, scratch, tmp_path):
    """As where each login takes a second factor."""
    settings = config(f"ControlMaster auto\nControlPath {tmp_path}/s")
    command, pipe = ["ssh", "-F", settings, scratch, "echo; cat"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as theirs:
        theirs.stdout.readline()
        rig.restart_sshd(scratch, "AuthorizedKeysFile none")
        host = connect(scratch, ssh_config=settings)
        assert whoami(host) == "atf@scratch"
        host.close()
        assert theirs.communicate(b"still here")[0] == b"still here"


def test_settings_for_a_persons_own_sessions_do_no_harm(connect, config, tmp_path):
    text = "RequestTTY force\nRemoteCommand tmux\nStdinNull yes\nForkAfterAuthentication yes\n"
    text += f"SessionType none\nControlMaster auto\nControlPersist yes\nControlPath {tmp_path}/%h\n"
    text += f"LocalForward {tmp_path}/forward localhost:22"
    assert whoami(connect("inner", ssh_config=config(text))) == "atf@inner"
    assert os.listdir(tmp_path) == ["config"]


def test_hosts_behind_the_login_host_share_its_login(rig, connect):
    door, before = connect("jump"), rig.logins("jump")
    assert [whoami(connect(name, via=door)) for name in ("inner", "innermost")] == [
        "atf@inner",
        "atf@innermost",
    ]
    assert rig.logins("jump") == before + 1


def test_only_so_many_idle_hosts_stay_connected(rig, connect, monkeypatch):
    monkeypatch.setattr(ssh, "_MOST_CONNECTED", 1)
    idle, busy, before = connect("login"), connect("jump"), rig.logins("login")
    sleeper = busy.spawn("sleep 600")
    for host in (idle, connect("scratch"), idle):
        host.run("true").check()
    assert rig.logins("login") == before + 2
    assert sleeper.poll() is None


def test_an_identity_file_is_tried_before_the_usual_ones_and_not_instead(rig):
    trust = openssh.Trust("/dev/null", identity_file=rig.key)
    command = openssh.route("login", [], trust, 1).command("-G")
    files = re.findall("^identityfile (.*)", subprocess.check_output(command, text=True), re.M)
    assert files[0] == str(rig.key)
    assert "~/.ssh/id_rsa" in files


def test_agent_keys_and_the_account_of_a_refusal(rig, connect, config, scratch, agent, tmp_path):
    key = keygen(tmp_path / "key")
    locked = keygen(tmp_path / "locked", "-N", "passphrase")
    rig.console(scratch, put("/etc/ssh/other_keys", public(key)))
    rig.restart_sshd(scratch, "AuthorizedKeysFile /etc/ssh/other_keys")
    text = f"IdentityAgent SSH_AUTH_SOCK\nIdentityFile {locked}\n"
    refused = connect(scratch, ssh_config=config(text))
    for _ in range(3):
        with pytest.raises(HostUnreachable, match=r"(?s)scratch.*Permission denied.*ssh-add"):
            whoami(refused)
    turned_away = f"grep -c 'closed by authenticating user' {SSHD_LOG}"
    eventually(lambda: rig.console(scratch, turned_away, check=False).stdout == "1\n")

    agent(key)
    assert whoami(connect(scratch, ssh_config=config(text))) == "atf@scratch"
    text += "IdentitiesOnly yes\n"
    with pytest.raises(EnvironmentFailure, match="Permission denied"):
        whoami(connect(scratch, ssh_config=config(text)))
    text += f"IdentityFile {key}.pub"
    assert whoami(connect(scratch, ssh_config=config(text))) == "atf@scratch"


def test_user_certificate(rig, connect, scratch, tmp_path):
    authority, key = keygen(tmp_path / "authority"), keygen(tmp_path / "key")
    subprocess.run(["ssh-keygen", "-qs", authority, "-I", "id", "-n", "atf", key], check=True)
    rig.console(scratch, put("/etc/ssh/authority", public(authority)))
    rig.restart_sshd(scratch, "AuthorizedKeysFile none\nTrustedUserCAKeys /etc/ssh/authority")
    assert whoami(connect(scratch, identity_file=key)) == "atf@scratch"


@pytest.mark.parametrize(
    ("shell", "rc", "export"),
    [("/bin/bash", ".bashrc", "export {}={}"), ("/bin/tcsh", ".cshrc", "setenv {} {}")],
)
def test_noisy_login_changes_no_result(rig, connect, scratch, shell, rc, export):
    variables = {"SQUEUE_FORMAT": "%u", "SLURM_TIME_FORMAT": "relative", "SLURM_CONF": "/site"}
    variables |= {"BASH_ENV": "/etc/noise", "TMOUT": "0.01"}
    lines = ["printf 'welcome, no newline'", "ls /no/such/module"]
    lines += [export.format(*item) for item in variables.items()]
    rig.console(
        scratch,
        put(f"/home/guest/{rc}", "\n".join([*lines, ""]), owner="guest")
        + put("/etc/noise", "echo Authorised use only\n")
        + f"usermod -s {shell} guest",
    )
    rig.restart_sshd(scratch, "Banner /etc/noise")
    result = connect(scratch, user="guest").run("sleep 0.05; env | grep -E '^(SLURM|SQUEUE)'")
    assert (result.stdout, result.stderr, result.exit_code) == ("SLURM_CONF=/site\n", "", 0)


def test_account_without_a_shell(rig, connect, scratch):
    rig.console(scratch, "usermod -s /usr/sbin/nologin guest")
    with pytest.raises(EnvironmentFailure, match=r"scratch: bash did not start: .*not available"):
        whoami(connect(scratch, user="guest"))


@pytest.mark.parametrize("login", ["atf", "root"])
def test_way_to_the_cluster_survives_a_change_of_user(rig, connect, scratch, login):
    more = "SLURM_CONF_SERVER=ctl SLURM_SACK_SOCKET=/sack SLURM_JWT=t0ken"
    rig.restart_sshd(scratch, f"SetEnv SLURM_CONF=/site PATH=/site/bin:/usr/sbin:/usr/bin {more}")
    host = connect(scratch, user=login, environment={"PATH": "/ours"})
    result = host.run("echo $USER $HOME $SLURM_CONF $PATH", user="slurm")
    assert result.stdout.startswith("slurm /home/slurm /site /ours:/site/bin:")
    look = "echo $SLURM_CONF_SERVER $SLURM_SACK_SOCKET $SLURM_JWT"
    assert host.run(look, user="slurm").stdout == "ctl /sack t0ken\n"
    assert "t0ken" not in rig.console(scratch, "ps -eww -o args").stdout


@pytest.mark.parametrize("login", ["atf", "root"])
def test_local_backend_keeps_the_way_to_the_cluster_too(rig, login):
    script = """if True:
        import os
        from atf._backends.attached.login import ThisMachine
        os.environ.update(SLURM_CONF_SERVER="ctl", SLURM_SACK_SOCKET="/sack", SLURM_JWT="t0ken")
        look = "echo $USER $SLURM_CONF_SERVER $SLURM_SACK_SOCKET $SLURM_JWT; ls /proc/self/fd/9"
        for stated in ({}, {"SLURM_JWT": "t0ken2"}):
            host = ThisMachine(stated, sudo=True, user=None)
            for user in ("slurm", "root", "atf", None):
                print(host.run(look, user=user).stdout, end="")
                assert "t0ken" not in str(host.launcher(user=user))
    """
    said = rig.console("login", f"{sys.executable} -", user=login, input=script).stdout
    seen = [line.split()[-3:] for line in said.splitlines()]
    assert seen == [["ctl", "/sack", "t0ken"]] * 4 + [["ctl", "/sack", "t0ken2"]] * 4
    assert said.startswith("slurm ")


@pytest.mark.parametrize(
    ("options", "login", "cause"),
    [
        ({"user": "guest"}, "guest", "password is required"),
        ({"sudo": False}, "atf", "switched off"),
    ],
)
def test_without_sudo_the_login_user_is_the_admin(connect, options, login, cause):
    host = connect(**options)
    with pytest.raises(Unavailable, match=f"as slurm on login: .*{cause}"):
        host.run("true", user="slurm")
    assert host.admin is None
    assert host.run("id -un", user=login).stdout == f"{login}\n"
    assert host.read("/proc/sys/kernel/hostname") == b"login\n"
    with pytest.raises(EnvironmentFailure, match="Permission denied"):
        host.read("/etc/shadow")


def test_unknown_user_is_named(connect):
    with pytest.raises(Unavailable, match="no such user"):
        connect().run("true", user="o'brien $(id)")
