"""Tokens with which new nodes get their TLS certificates from certmgr/script.

The scripts are the site's own. They are taken to keep tokens as in Slurm's documentation: one
file for each node, whose path holds ``$1``, and a list of all tokens for the controller.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING

from atf._errors import Unavailable

if TYPE_CHECKING:
    from atf._cluster.engine import Engine

_TOKEN_FILE = re.compile(r"(/[\w./-]*)\$(?:1|\{1\})([\w./-]*)")
_TOKEN_LIST = re.compile(r"/[\w./-]*token_list[\w.-]*")


def provide_tokens(engine: Engine, nodes: Iterable[str]) -> None:
    """Give each node of a sandbox a token that the controller accepts, unless it has one."""
    parameters = engine.config.get("CertmgrParameters", "").split(",")
    scripts = {key.lower(): path for key, _, path in (each.partition("=") for each in parameters)}
    getter, validator = scripts.get("get_node_token_script"), scripts.get("validate_node_script")
    if not (getter and validator and engine.backend.throwaway):
        return
    host, owner = engine.backend.login, f"{engine.store.slurm_user}:"
    for node in nodes:
        known = engine.session.admin(getter, node, check=False)
        token = known.stdout.strip() if known.ok else secrets.token_hex(16)
        if not known.ok:
            path = _named_in(engine, getter, _TOKEN_FILE)
            host.write(path[1] + node + path[2], f"{token}\n".encode(), mode=0o600, owner=owner)
        if not engine.session.admin(validator, token, check=False).ok:
            listing = _named_in(engine, validator, _TOKEN_LIST)[0]
            earlier = host.read(listing) if host.stat(listing) else b""
            host.write(listing, earlier + f"{token}\n".encode(), mode=0o600, owner=owner)


def _named_in(engine: Engine, script: str, path: re.Pattern[str]) -> re.Match[str]:
    text = engine.session.admin("cat", "--", script).stdout
    if not (match := path.search(text)):
        raise Unavailable(
            f"Needs a TLS token for a new node, and cannot tell where {script} looks."
        )
    return match
