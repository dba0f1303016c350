"""``Rest``: Slurm's REST API."""

from __future__ import annotations

import json as json_format
import re
from contextlib import suppress
from typing import Any

from atf._backends.base import Consent
from atf._cluster.control.config.editor import Editor
from atf._cluster.control.daemons.services import Services
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.core.session import Session
from atf._cluster.features.rest.http import Response
from atf._cluster.features.rest.server import PROGRAM, RestServer
from atf._cluster.read.config_store import DBD_CONF, MAIN
from atf._cluster.read.settings import has_accounting
from atf._errors import SlurmError, Unavailable, UsageError

_SUBMISSION = re.compile(r"/*slurm/[^/]+/job/(submit|allocate)/?(\?.*)?")
_ONE_JOB = re.compile(r"/*slurm/[^/]+/job/(\d+)[\d_+]*/?(\?.*)?")
_VERSION = re.compile(r"(?:data_parser|openapi)/(v0\.0\.\d+)")


class Rest:
    """slurmrestd, which is started on the login host on first use.

    A ``path`` is such as ``f"slurm/{slurm.rest.version}/nodes"``. Requests are made as the test
    user, or as ``user``. Any status is returned, and only the lack of an answer raises.
    """

    def __init__(
        self,
        session: Session,
        editor: Editor,
        registry: JobRegistry,
        services: Services,
        server: RestServer,
    ) -> None:
        self._session = session
        self._editor = editor
        self._registry = registry
        self._services = services
        self._server = server
        #: Whether it was started with the database's part of the API.
        self._has_database = False

    @property
    def version(self) -> str:
        """The newest version of the API that this Slurm has, such as ``"v0.0.42"``."""
        self._services.require(PROGRAM)
        return max(_VERSION.findall(" ".join(self._session.backend.build.plugins)))  # type: ignore[no-any-return]

    @property
    def url(self) -> str:
        """Where it listens, as the login host's commands reach it. It ends with a slash."""
        self._start()
        return self._server.url

    def token(self, user: str | None = None) -> str:
        """A new JSON web token for a user, or for the test user."""
        self._allow_tokens()
        self._registry.uid(user)  # It names a user that does not exist.
        return self._server.token(user or self._session.backend.test_user)

    def get(self, path: str, *, json: Any = None, user: str | None = None) -> Response:
        """Make a GET request."""
        return self._request("GET", path, json, user)

    def post(self, path: str, json: Any = None, *, user: str | None = None) -> Response:
        """Make a POST request. A job that it submits is cancelled when the scope ends."""
        response = self._request("POST", path, json, user)
        with suppress(SlurmError, KeyError):
            if _SUBMISSION.fullmatch(path) and (job_id := response.json()["job_id"]):
                self._session.undo.record(*filter(None, [self._registry.identify(job_id)]))
        return response

    def delete(self, path: str, *, json: Any = None, user: str | None = None) -> Response:
        """Make a DELETE request."""
        return self._request("DELETE", path, json, user)

    def _request(self, method: str, path: str, data: Any, user: str | None) -> Response:
        if not isinstance(path, str) or "://" in path:
            raise UsageError(f"Give a path such as 'openapi/v3', not {path!r}.")
        try:
            body = b"" if data is None else json_format.dumps(data).encode()
        except (TypeError, ValueError) as error:
            raise UsageError(f"json= takes what JSON can hold: {error}.") from None
        if method == "GET" and re.search(r"/reconfigure\b", path):
            self._session.permit(Consent.DISPOSABLE, "Reconfiguring (unlike slurm.daemons)")
        elif method != "GET" and (job := _ONE_JOB.fullmatch(path)):
            self._registry.require_own(f"{method} {path}", [job[1]])
        elif method != "GET" and not _SUBMISSION.fullmatch(path):
            self._session.permit(Consent.DISPOSABLE, f"{method} {path}, which nothing undoes,")
        self._start()
        self._registry.uid(user)
        response = self._server.request(method, path, self._server.headers(user), body)
        self._session.events.add(
            "command", user or "", f"{method} {path}", f"{response.status_code} {response.text}"
        )
        return response

    def _start(self) -> None:
        session = self._session
        self._services.require(PROGRAM)
        session.permit(Consent.MODIFY, f"Starting {PROGRAM}")
        has_database = has_accounting(self._editor.read())
        if has_database != self._has_database or not self._services.is_running(PROGRAM):
            self._allow_tokens()
            self._server.start()
            self._has_database = has_database

    def _allow_tokens(self) -> None:
        """A cluster for which we have made a key gets auth/jwt, for the rest of the module."""
        backend, undo = self._session.backend, self._session.undo
        if "auth/jwt" not in backend.build.plugins:
            raise Unavailable(
                f"Needs auth/jwt, which this build of Slurm {backend.build.version} lacks."
            )
        if backend.token_key:
            with undo.recording_in(undo.outermost), self._editor.batch():
                for file in (MAIN, DBD_CONF):
                    with self._editor.edit(file) as config:
                        config.add("AuthAltTypes", "auth/jwt")
                        if "jwt_key" not in config.get("AuthAltParameters", ""):
                            config.add("AuthAltParameters", f"jwt_key={backend.token_key}")
        elif "jwt" not in self._editor.read().get("AuthAltTypes", ""):
            raise Unavailable(f"Needs AuthAltTypes=auth/jwt, which cluster {backend.name} lacks.")
