"""Telling a word that a client does not know from a request that Slurm refuses."""

from __future__ import annotations

import re
from collections.abc import Iterable

from atf._errors import UsageError
from atf._hosts.base import Result

_UNKNOWN_WORD = re.compile(
    r"(?:unrecognized option '--|option '--(?=\S+ is ambiguous)|parameter is not supported: "
    r"|Unknown (?:parameter|option|condition|field):? '?|Invalid field requested: \""
    r"|This account '|No account )([\w.@+-]+)"
)


def name_mistake(result: Result, words: Iterable[str]) -> Result:
    """Raise ``UsageError`` if a client has failed because it does not know one of these words."""
    if not result.ok:
        unknown = set(map(_plain, _UNKNOWN_WORD.findall(result.stdout + result.stderr)))
        for word in words:
            if _plain(word) in unknown:
                raise UsageError(f"Slurm knows no {word!r}. {result}")
    return result


def _plain(word: str) -> str:
    return re.sub("[-_]", "", word).lower()
