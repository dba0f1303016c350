"""Refusing parallel workers on a cluster that only one run at a time may change."""

from __future__ import annotations

import pytest

from atf._backends.base import Consent
from atf._backends.settings import lookup
from atf._backends.settings.model import Attached
from atf._plugin.fatal import ending_run_on_error


def refuse_workers(session: pytest.Session, name: str) -> None:
    """End a run that has xdist's workers, if cluster ``name`` needs the lock."""
    with ending_run_on_error(session):
        cluster = lookup.cluster(name, session.config.rootpath)
    if isinstance(cluster, Attached) and cluster.consent >= Consent.MODIFY:
        raise pytest.UsageError(
            f"-n cannot be used on cluster {name}, which has `consent: {cluster.consent.key}`. "
            "Its workers would change one cluster under each other's tests, so its lock admits "
            "one at a time. Add -n 0, or use the sandbox or a read-only entry of atf.yaml."
        )
