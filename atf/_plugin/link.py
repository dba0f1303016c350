"""The conversation between pytest on the host and its fork inside a sandbox, the worker.

One side runs at a time. Each sends the other calls, and serves the calls that it gets while it
waits for an answer.
"""

from __future__ import annotations

import pickle
from multiprocessing.connection import Connection
from typing import Any

import pytest

from atf._errors import AtfError

_CALL, _ANSWER, _ERROR = range(3)
#: Exceptions that are raised again in the caller. Any other ends the side that raised it.
_PASSED_ON = (AtfError, KeyboardInterrupt, pytest.exit.Exception, pytest.UsageError)


class Gone(Exception):
    """The other side has ended."""


class Link:
    """One end. Calls that arrive go to the methods of ``servant``."""

    def __init__(self, connection: Connection, servant: object) -> None:
        self._connection = connection
        self._servant = servant

    def call(self, method: str, *arguments: object) -> Any:
        self._send(_CALL, (method, arguments))
        return self.serve()

    def serve(self) -> Any:
        """Answer calls until an answer arrives."""
        while True:
            kind, content = self._receive()
            if kind == _ANSWER:
                return content
            if kind == _ERROR:
                raise content
            method, arguments = content
            try:
                answer = getattr(self._servant, method)(*arguments)
            except _PASSED_ON as error:
                self._send(_ERROR, error)
            else:
                self._send(_ANSWER, answer)

    def close(self) -> None:
        self._connection.close()

    def _send(self, kind: int, content: object) -> None:
        data = pickle.dumps((kind, content))
        try:
            self._connection.send_bytes(data)
        except OSError:
            raise Gone from None

    def _receive(self) -> tuple[int, Any]:
        try:
            message: tuple[int, Any] = self._connection.recv()
        except (EOFError, OSError):
            raise Gone from None
        return message
