from contextlib import closing

import pytest

from atf._errors import EnvironmentFailure, Unavailable, UsageError
from atf._hosts.container import ContainerHost


def test_default_user(container):
    with closing(ContainerHost(*container, default_user="daemon")) as host:
        assert host.run("id -un").stdout == "daemon\n"
        assert host.run("id -un", user=host.admin).stdout == "root\n"
        with pytest.raises(Unavailable, match="has no user nemo"):
            host.run("true", user="nemo")


def test_missing_container_and_engine_are_named(container):
    engine, name = container
    with pytest.raises(EnvironmentFailure, match="no such container"):
        ContainerHost(engine, f"{name}-absent").run("true")
    with pytest.raises(EnvironmentFailure, match="Cannot run no-such-engine"):
        ContainerHost(["no-such-engine"], name).run("true")


def test_oversized_input_is_refused(container):
    with pytest.raises(UsageError, match="At most 128 MiB"):
        ContainerHost(*container).run("cat", input=bytes(129 << 20))


def test_shell_is_reused_and_replaced_when_it_dies(container):
    with closing(ContainerHost(*container)) as host:
        shell = host.run("echo $PPID").stdout
        assert host.run("echo $PPID").stdout == shell
        with pytest.raises(EnvironmentFailure, match="link was lost"):
            host.run("kill -KILL $PPID", timeout=10)
        assert host.run("echo $PPID").check().stdout != shell
