"""HTTP by way of a command, since a host's loopback is out of this process's reach."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from atf._errors import SlurmError
from atf._formats.text import brief
from atf._hosts.base import Host

# The request is on stdin, which keeps its token off the command line.
_RELAY = 'exec 3<>"/dev/tcp/localhost/$0" && cat >&3 && exec cat <&3'


@dataclass(frozen=True)
class Response:
    """slurmrestd's answer."""

    status_code: int
    """Such as 200."""
    headers: Mapping[str, str] = field(repr=False)
    """Their names are in lower case."""
    text: str = field(repr=False)
    """The body."""

    @property
    def ok(self) -> bool:
        """Whether the status is below 400."""
        return self.status_code < 400

    def json(self) -> Any:
        """The body as data. Raises ``SlurmError`` if it is not JSON."""
        try:
            return json.loads(self.text)
        except ValueError:
            raise SlurmError(
                f"Expected JSON, but got {self.status_code}: {brief(self.text)}"
            ) from None


class _Received:
    """Stands in for the socket that ``http.client`` reads."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def makefile(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self._data)


def exchange(
    host: Host, port: int, method: str, path: str, headers: Mapping[str, str], body: bytes
) -> Response:
    """One request to a server on the host. Raises ``SlurmError`` if no answer comes."""
    import http.client  # With ssl, it would add to the start of every run.

    target = "/" + quote(path.lstrip("/"), safe="/?&=%+,:@")
    fields = {"Host": f"localhost:{port}", "Connection": "close", "Accept": "application/json"}
    fields |= {"Content-Type": "application/json", "Content-Length": str(len(body))} if body else {}
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, (fields | dict(headers)).items())]
    request = "\r\n".join([*lines, "", ""]).encode() + body
    result = host.run(["bash", "-c", _RELAY, str(port)], cwd="/", input=request)
    answer = http.client.HTTPResponse(_Received(result.stdout_bytes))  # type: ignore[arg-type]
    try:
        answer.begin()
        text = answer.read().decode(errors="replace")
    except http.client.HTTPException as error:
        cause = "it timed out" if result.timed_out else result.stderr.strip() or error
        raise SlurmError(f"{method} {target} got no answer from slurmrestd: {cause}") from None
    return Response(answer.status, {name.lower(): v for name, v in answer.getheaders()}, text)
