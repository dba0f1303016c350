"""slurmrestd, and the HTTP port of the controller."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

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


_URL_VARIABLE = "SLURM_TESTSUITE_SLURMRESTD_URL"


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
        engine.rest_server.start(properties.get("openapi_plugins"), properties.get("data_parsers"))
    properties.update(
        slurmrestd_port=engine.rest_server.port, slurmrestd_url=engine.rest_server.url
    )
    setup_slurmrestd_headers()


@flat
def setup_slurmrestd_headers() -> None:
    """Put the test user's name and a new token in ``properties["slurmrestd-headers"]``."""
    current = state.current()
    current.properties["slurmrestd-headers"] = current.engine.rest_server.headers()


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
    return _get(server, request, current.engine.rest_server.headers(user) if user else {})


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
        current.properties["slurmrestd-headers"] = current.engine.rest_server.headers()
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
