"""slurmrestd, and the HTTP port of the controller."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from atf._cluster.read.settings import has_accounting
from atf._compat import context, state
from atf._compat.commands import default_command_timeout
from atf._compat.logger import NOTE, log
from atf._compat.outcomes import flat
from atf._compat.waiting import reached
from atf._errors import SlurmError, Unavailable, UsageError
from atf._hosts.local import LocalHost

if TYPE_CHECKING:
    import requests

    from atf._cluster.engine import Engine

TOKEN_HEADER = "X-SLURM-USER-TOKEN"

_URL_VARIABLE = "SLURM_TESTSUITE_SLURMRESTD_URL"
#: Cluster seconds. A token must outlast its module, where the site's limit allows that.
_LIFESPANS = (6 * 3600, 600)


@flat
def require_slurmrestd(openapi_plugins: str | None, data_parsers: str | None) -> None:
    """Make ``start_slurm`` start slurmrestd too, with these comma lists. It needs auth/jwt.

    Local-config uses the one at ``$SLURM_TESTSUITE_SLURMRESTD_URL``.
    """
    current = state.current()
    if context.current().auto_config:
        current.engine.services.require("slurmrestd")
        _require_plugins(current.engine, {"openapi": openapi_plugins, "data_parser": data_parsers})
        current.properties["slurmrestd-started"] = True
    else:
        _attach()
    current.properties.update(openapi_plugins=openapi_plugins, data_parsers=data_parsers)


@flat
def start_slurmrestd() -> None:
    """Start slurmrestd as the test user, on its earlier port if that is free, and wait for it."""
    properties = state.current().properties
    with state.changing("Starting slurmrestd") as engine:
        if not isinstance(engine.backend.login, LocalHost):
            raise Unavailable(
                f"slurmrestd can be started only where pytest runs. For a remote one, set "
                f"{_URL_VARIABLE} and use --local-config."
            )
        engine.services.require("slurmrestd")
        engine.services.stop("slurmrestd")
        setup_slurmrestd_headers()
        port = _free_port(properties.get("slurmrestd_port", 0))
        properties.update(slurmrestd_port=port, slurmrestd_url=f"http://localhost:{port}/")
        options = {
            "-a": "jwt",
            "-s": properties.get("openapi_plugins") or _usable_plugins(engine),
            "-d": properties.get("data_parsers"),
        }
        arguments = [word for flag, value in options.items() if value for word in (flag, value)]
        engine.services.start(
            "slurmrestd",
            [*arguments, f"localhost:{port}"],
            user=engine.backend.test_user,
            env={"SLURM_JWT": "daemon"},
            ready=lambda: _status() == "200",
        )


@flat
def setup_slurmrestd_headers() -> None:
    """Put the test user's name and a new token in ``properties["slurmrestd-headers"]``."""
    current = state.current()
    current.properties["slurmrestd-headers"] = _headers(
        current.engine, current.engine.backend.test_user
    )


@flat
def is_slurmrestd_running() -> bool:
    """Whether slurmrestd comes to serve its OpenAPI document within 45 s."""
    current = state.current()
    ours = "slurmrestd_port" in current.properties
    runs = partial(current.engine.services.is_running, "slurmrestd")
    return "slurmrestd_url" in current.properties and reached(
        _status,
        "200".__eq__,
        wanted="slurmrestd to answer",
        hopeless=lambda _: "it has ended" if ours and not runs() else None,
    )


@flat
def request_slurmrestd(request: str) -> requests.Response:
    """GET a path such as ``"openapi/v3"`` as the test user. Any status is returned."""
    log.log(NOTE, "Asking slurmrestd for %s", request)
    return _ask_slurmrestd(request)


@flat
def request_slurmctld(request: str, user: str | None = None) -> requests.Response:
    """GET a path such as ``"metrics"`` from the controller (25.11 on), as ``user`` or as nobody."""
    current = state.current()
    if "slurmctld_host" not in current.properties:
        raise UsageError("Call require_slurm_running() before request_slurmctld().")
    log.log(NOTE, "Asking slurmctld for %s", request)
    server = "http://{slurmctld_host}:{slurmctld_port}/".format_map(current.properties)
    return _get(server, request, _headers(current.engine, user) if user else {})


def start_if_required() -> None:
    """Start slurmrestd if the module has required it, unless it is up."""
    current = state.current()
    required = current.properties["slurmrestd-started"]
    if required and not current.engine.services.is_running("slurmrestd"):
        start_slurmrestd()


def _attach() -> None:
    if not (url := os.environ.get(_URL_VARIABLE, "").strip()):
        raise Unavailable(f"Needs a running slurmrestd. Put its address in {_URL_VARIABLE}.")
    current = state.current()
    current.properties["slurmrestd_url"] = f"{url.rstrip('/')}/"
    try:
        current.properties["slurmrestd-headers"] = _headers(
            current.engine, current.engine.backend.test_user
        )
    except SlurmError as error:
        raise Unavailable(str(error)) from None
    if (status := _status()) != "200":
        raise Unavailable(f"Needs a slurmrestd that answers at {url}, which gave: {status}")


def _require_plugins(engine: Engine, lists: Mapping[str, str | None]) -> None:
    names = [
        f"{kind}/{name.rpartition('/')[2].partition('+')[0]}"  # As in v0.0.42+fast.
        for kind, text in lists.items()
        for name in re.findall(r"[^,\s]+", text or "")
        if not name.startswith("latest")
    ]
    if lacking := [
        name for name in ("auth/jwt", *names) if name not in engine.backend.build.plugins
    ]:
        raise Unavailable(
            f"Needs {', '.join(lacking)}, which this build of Slurm {engine.version} lacks."
        )


def _usable_plugins(engine: Engine) -> str | None:
    """slurmrestd loads them all by default, and dies of the database's if there is none."""
    if has_accounting(engine.config.read()):
        return None
    return ",".join(
        sorted(
            n for n in engine.backend.build.plugins if n.startswith("openapi/") and "db" not in n
        )
    )


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("localhost", preferred))
        except OSError:
            probe.bind(("localhost", 0))
        return int(probe.getsockname()[1])


def _headers(engine: Engine, user: str) -> dict[str, str]:
    """Credentials for a user. They are kept out of the log."""
    own = user == engine.backend.test_user
    for lifespan in _LIFESPANS:
        command = ["scontrol", "token", f"lifespan={lifespan}", *[f"username={user}"] * (not own)]
        result = engine.session.run(command, user=None if own else engine.store.slurm_user)
        if token := re.search(r"^SLURM_JWT=(\S+)", result.stdout, re.MULTILINE):
            return {"X-SLURM-USER-NAME": user, TOKEN_HEADER: token[1]}
    raise SlurmError(f"No token for {user}, which takes AuthAltTypes=auth/jwt. {result}")


def _status() -> str:
    """The status with which slurmrestd serves its document, or why there is none."""
    try:
        return str(_ask_slurmrestd("openapi/v3").status_code)
    except SlurmError as error:
        return str(error)


def _ask_slurmrestd(path: str) -> requests.Response:
    properties = state.current().properties
    if "slurmrestd_url" not in properties:
        raise UsageError("There is no slurmrestd. Call require_slurmrestd() before Slurm starts.")
    return _get(properties["slurmrestd_url"], path, properties["slurmrestd-headers"])


def _get(server: str, path: str, headers: Mapping[str, str]) -> requests.Response:
    import requests

    url = server + path.lstrip("/")
    with requests.Session() as session:
        # A proxy, which would see the token, is of no use for our own machine.
        session.trust_env = not server.startswith(("http://localhost:", "http://127."))
        try:
            return session.get(url, headers=headers, timeout=default_command_timeout)
        except requests.RequestException as error:
            raise SlurmError(f"GET {url} failed: {error}") from None
