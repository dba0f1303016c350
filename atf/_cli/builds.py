"""From the options of ``atf gate`` and ``atf repro`` to the builds that they test."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from atf._backends.choice import SANDBOX
from atf._backends.settings import document, lookup
from atf._backends.settings.model import Attached, Owned
from atf._checkout import existing_targets
from atf._errors import UsageError
from atf._runtimes import spec


@dataclass(frozen=True)
class Choice:
    """A Slurm and a cluster. ``None`` leaves one to the ini file, and ``""`` to the cluster."""

    slurm: str | None = None
    cluster: str | None = None

    @property
    def name(self) -> str:
        return " on ".join(filter(None, (self.slurm, self.cluster))) or "default"

    @property
    def options(self) -> list[str]:
        values = {"--atf-slurm": self.slurm, "--atf-cluster": self.cluster}
        return [f"{flag}={value}" for flag, value in values.items() if value is not None]


class Chooser:
    """Refuses a mistyped build before any other has been tested."""

    def __init__(self, pytest_arguments: Sequence[str]) -> None:
        self._arguments = pytest_arguments

    def matrix(self, specs: Sequence[str], clusters: Sequence[str]) -> list[Choice]:
        """Each Slurm on each cluster. Beside others, one that has its own Slurm is tested once."""
        slurms: list[str | None] = [*map(_checked_spec, specs)] or [None]
        names: list[str | None] = [*clusters] or [None]
        fixed = [name for name in clusters if isinstance(self._cluster(name), Attached)]
        choices = (
            Choice("" if name in fixed and len(fixed) < len(clusters) else slurm, name)
            for name, slurm in product(names, slurms)
        )
        return list(dict.fromkeys(choices))

    def one(self, word: str, slurm: str | None, cluster: str | None) -> Choice:
        """A cluster's name or a SPEC. The ``--atf-*`` option of the other kind completes it."""
        if word == SANDBOX:
            return Choice(slurm and _checked_spec(slurm), word)
        if "/" not in word and word in self._clusters:
            return Choice(_checked_spec(slurm) if slurm else "", word)
        try:
            choice = Choice(_checked_spec(word), cluster)
        except UsageError as error:
            names = [SANDBOX, *self._clusters]
            hint = document.nearest(word, names)
            raise UsageError(f"{error} Or name a cluster: {', '.join(names)}.{hint}") from None
        if slurm:
            raise UsageError(f"{word} is a Slurm already. Leave out --atf-slurm {slurm}.")
        if cluster is not None:
            self._cluster(cluster)
        return choice

    def _cluster(self, name: str) -> Attached | Owned | None:
        return None if name == SANDBOX else lookup.cluster(name, self._project)

    @cached_property
    def _clusters(self) -> dict[str, Attached | Owned]:
        return lookup.clusters(self._project)

    @cached_property
    def _project(self) -> Path:
        """pytest has yet to choose its rootdir, from which atf.yaml is looked for."""
        places = [*existing_targets(self._arguments), Path()]
        return next(filter(lookup.find_file, places), Path.cwd())


def _checked_spec(text: str) -> str:
    request = spec.parse(text)
    if isinstance(request, Path) and not os.path.isdir(request):
        raise UsageError(f"There is no folder {request}. Give {spec.CHOICES}.")
    return text.strip()
