"""``Site``: how a twin differs from its site, and what its recorders have seen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from atf._backends.base import Backend
from atf._errors import Unavailable, UsageError
from atf._site.twin import CALLS, SiteChange

#: Whichever plugin a site has, the twin's recorder is the program in JobCompLoc.
_ALIASES = {"jobcomptype": "jobcomploc"}


@dataclass(frozen=True)
class SiteCall:
    """One call of a program that a twin has replaced."""

    args: list[str] = field(hash=False)
    """Its arguments, without the program's own name."""
    env: Mapping[str, str] = field(hash=False)
    """Exactly what Slurm passed."""


class Site:
    """The site whose twin the cluster is."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def changes(self) -> list[SiteChange]:
        """All that the twin had to change. On a cluster that is no twin, nothing."""
        return list(self._backend.twin.changes) if self._backend.twin else []

    def calls(self, key: str) -> list[SiteCall]:
        """The calls of a replaced program such as ``"MailProg"`` since the twin began, in order.

        On a cluster that is no twin, it raises ``Unavailable``, which skips the test.
        """
        backend = self._backend
        if backend.twin is None:
            raise Unavailable(f"Needs a site's twin to record {key}. Give one with --atf-site.")
        spellings = {name.lower(): name for name in backend.twin.recorders}
        if not (name := spellings.get(_ALIASES.get(wanted := str(key).lower(), wanted))):
            known = ", ".join(sorted(spellings.values()))
            raise UsageError(f"The twin has replaced no program {key!r}. It records: {known}.")
        directory = backend.seen_from_here(f"{CALLS}/{name}")
        files = sorted(path for path in directory.iterdir() if path.suffix != ".part")
        return [_parse(path.read_bytes()) for path in files]


def _parse(record: bytes) -> SiteCall:
    count, *words, _ = record.decode(errors="surrogateescape").split("\0")
    variables = (word.partition("=")[::2] for word in words[int(count) :])
    return SiteCall(words[: int(count)], dict(variables))
