"""Job profiles in InfluxDB 1."""

from __future__ import annotations

from atf._compat import context, state
from atf._compat.commands import execute
from atf._compat.config_requiring import require_config_parameter
from atf._compat.outcomes import flat
from atf._compat.requirements import require_tool
from atf._compat.utilities import is_tool
from atf._errors import Unavailable
from atf._hosts.base import Result
from atf._wait import wait_until

_LOOPBACK = ("localhost", "127.0.0.1")


@flat
def require_influxdb(
    influx_client: str = "influx", jobacct_gather: str = "jobacct_gather/cgroup"
) -> None:
    """Send job profiles to the database that testsuite.conf names, creating it if need be.

    A sandbox reaches no server outside it, so it starts one if ``influxd`` is on ``PATH``.
    """
    require_tool(influx_client)
    properties = state.current().properties
    properties["influxdb_client"] = influx_client
    _require_server()
    require_config_parameter("JobAcctGatherType", jobacct_gather)
    require_config_parameter("AcctGatherProfileType", "acct_gather_profile/influxdb")
    for name, value in {
        "ProfileInfluxDBHost": _address(),
        "ProfileInfluxDBDatabase": properties["influxdb_db"],
        "ProfileInfluxDBDefault": "ALL",
        "ProfileInfluxDBRTPolicy": "autogen",
    }.items():
        require_config_parameter(name, value, source="acct_gather")
    _create_database(properties["influxdb_db"])
    properties["influxdb-started"] = True


@flat
def request_influxdb(query: str) -> str:
    """What the ``influx`` client prints for a query, in columns."""
    return execute(_command(query), fatal=True).stdout


def _require_server() -> None:
    if _databases().ok:
        return
    current = state.current()
    backend = current.engine.backend
    if not backend.elastic:
        raise Unavailable(f"Needs an InfluxDB server, and none answers at {_address()}.")
    if current.properties["influxdb_host"] not in _LOOPBACK or not is_tool("influxd"):
        raise Unavailable(
            f"Needs an InfluxDB server at {_address()}. A sandbox can only start its own: "
            "put influxd on PATH, and leave influxdb_host at localhost."
        )
    data = backend.scratch_dir / "influxdb"
    variables = {
        "INFLUXDB_META_DIR": str(data / "meta"),
        "INFLUXDB_DATA_DIR": str(data / "data"),
        "INFLUXDB_DATA_WAL_DIR": str(data / "wal"),
        "INFLUXDB_HTTP_BIND_ADDRESS": _address(),
        "INFLUXDB_REPORTING_DISABLED": "true",
    }
    server = backend.login.spawn(["influxd", "run", "-config", "/dev/null"], env=variables)
    current.cleanup.callback(server.wait, 0)
    wait_until(
        current.engine.clock,
        _databases,
        lambda result: result.ok,
        wanted="InfluxDB to answer",
        describe=lambda result: result.stderr.strip(),
        hopeless=lambda _: None if server.poll() is None else str(server.wait()),
    )


def _create_database(name: str) -> None:
    if name in _databases().check().stdout.partition("-\n")[2].splitlines():
        return  # It is not ours to drop.
    current = state.current()
    quoted = '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
    request_influxdb(f"CREATE DATABASE {quoted}")
    if context.current().auto_config:
        drop = _command(f"DROP DATABASE {quoted}")
        current.cleanup.callback(lambda: current.engine.session.run(drop).check())


def _databases() -> Result:
    return state.engine().session.run(_command("SHOW DATABASES"))


def _address() -> str:
    return "{influxdb_host}:{influxdb_port}".format_map(state.current().properties)


def _command(query: str) -> list[str]:
    properties = state.current().properties
    return [
        properties.get("influxdb_client", "influx"),
        *("-host", properties["influxdb_host"], "-port", str(properties["influxdb_port"])),
        *("-database", properties["influxdb_db"], "-format", "column", "-execute", query),
    ]
