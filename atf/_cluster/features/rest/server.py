"""``RestServer``: our slurmrestd on the login host, and tokens for it."""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping

from atf._cluster.control.daemons.services import Services
from atf._cluster.core.session import Session
from atf._cluster.features.rest.http import Response, exchange
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.queries import Queries
from atf._errors import SlurmError

PROGRAM = "slurmrestd"
TOKEN_HEADER = "X-SLURM-USER-TOKEN"
#: Cluster seconds. A token must outlast its module, where the site's limit allows that.
_LIFESPANS = (6 * 3600, 600)
#: Below the ports that Linux hands to clients.
_PORTS = range(28000, 32000)


class RestServer:
    def __init__(
        self, session: Session, store: ConfigStore, queries: Queries, services: Services
    ) -> None:
        self._session = session
        self._store = store
        self._queries = queries
        self._services = services
        #: That of its last start.
        self.port = 0

    @property
    def url(self) -> str:
        return f"http://localhost:{self.port}/"

    def start(self, plugins: str | None = None, parsers: str | None = None) -> None:
        """Start it anew as the test user, on its earlier port if that is free, and wait for it."""
        self._services.require(PROGRAM)
        self._services.stop(PROGRAM)
        headers, self.port = self.headers(), self._free_port()
        options = {"-a": "jwt", "-s": plugins or self._usable_plugins(), "-d": parsers}
        arguments = [word for flag, value in options.items() if value for word in (flag, value)]

        def serves() -> bool:
            try:
                return self.request("GET", "openapi/v3", headers).ok
            except SlurmError:
                return False

        self._services.start(
            PROGRAM,
            [*arguments, f"localhost:{self.port}"],
            user=self._session.backend.test_user,
            env={"SLURM_JWT": "daemon"},
            ready=serves,
        )

    def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes = b""
    ) -> Response:
        return exchange(self._session.backend.login, self.port, method, path, headers, body)

    def headers(self, user: str | None = None) -> dict[str, str]:
        """Credentials for a user, or for the test user."""
        name = user or self._session.backend.test_user
        return {"X-SLURM-USER-NAME": name, TOKEN_HEADER: self.token(name)}

    def token(self, user: str) -> str:
        own = user == self._session.backend.test_user
        for lifespan in _LIFESPANS:
            command = [
                "scontrol",
                "token",
                f"lifespan={lifespan}",
                *[f"username={user}"] * (not own),
            ]
            result = self._queries.ask_as(None if own else self._store.slurm_user, *command)
            if token := re.search(r"^SLURM_JWT=(\S+)", result.stdout, re.MULTILINE):
                return token[1]
        raise SlurmError(f"No token for {user}, which takes AuthAltTypes=auth/jwt. {result}")

    def _usable_plugins(self) -> str | None:
        """slurmrestd loads them all by default, and dies of the database's if there is none."""
        if self._queries.has_accounting:
            return None
        names = self._session.backend.build.plugins
        return ",".join(sorted(n for n in names if n.startswith("openapi/") and "db" not in n))

    def _free_port(self) -> int:
        tables = self._session.backend.login.run("cat /proc/net/tcp*", cwd="/").stdout
        listening = {int(port, 16) for port in re.findall(r":(\w{4}) \w+:0000 0A ", tables)}
        if self.port and self.port not in listening:
            return self.port
        return secrets.choice([port for port in _PORTS if port not in listening])
