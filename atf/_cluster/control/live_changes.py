"""``LiveChanges``: changing partitions and nodes in the controller, and not in its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from atf._backends.base import Consent
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.guard import Guard
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.overrides import Overrides, SettingsChanged
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Disputed
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.mistakes import name_mistake
from atf._cluster.read.node import unknown
from atf._cluster.read.queries import Queries, host_batches
from atf._errors import EnvironmentFailure, UsageError
from atf._formats.live_settings import EXISTS, NODE, PARTITION, Key, Values, same, settable

_SYNONYMS = {"features": "availablefeatures", "feature": "availablefeatures"}
#: Stands for a value that the controller has yet to print.
_UNSEEN = "?"


class LiveChanges:
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        registry: JobRegistry,
        guard: Guard,
        overrides: Overrides,
        supervisor: Supervisor,
    ) -> None:
        self._session = session
        self._store = store
        self._queries = queries
        self._registry = registry
        self._guard = guard
        self._overrides = overrides
        self._supervisor = supervisor

    def change(self, verb: str, kind: str, names: Sequence[str], given: Mapping[str, str]) -> None:
        """``create`` or ``update`` them with scontrol, until the scope ends."""
        keywords = settable(kind)
        fields = {_spelled(kind, word, keywords): text for word, text in given.items()}
        if not fields and verb == "update":
            raise UsageError(f"Name a field of the {kind} to update.")
        self._session.permit(Consent.MODIFY, f"Changing a {kind}")
        before = self._overrides.live.read()
        wanted = {
            Key(kind, name, field): text
            for name in names
            for word, text in fields.items()
            for field in keywords[word]
        }
        self._guard.check_live(self._store.read(), before, wanted)
        touched = [Key(kind, names[0], EXISTS)] if verb == "create" else list(wanted)
        if "Default" in fields:  # Another partition ceases to be.
            touched += [key for key in before if key.field == "Default"]
        if not (
            former := {
                key: before.get(key, "") for key in touched if key in before or key.field == EXISTS
            }
        ):
            raise UsageError(f"Slurm {self._session.version} has no {', '.join(fields)}.")
        rough = SettingsChanged.of({key: (_UNSEEN, text) for key, text in former.items()})
        self._session.undo.record(rough)
        words = [f"{word}={text}" for word, text in fields.items()]
        results = [
            self._queries.ask("scontrol", verb, f"{kind.title()}Name={some}", *words)
            for some in (host_batches(names) if kind == NODE else names)
        ]
        after = self._overrides.live.read()  # A request that fails may have been half met.
        self._overrides.saw(after)
        if verb == "create":
            former |= {key: "" for key in after if key[:2] == (kind, names[0])}
        made = {key: (after.get(key, ""), was) for key, was in former.items()}
        made = {key: pair for key, pair in made.items() if pair[0] != pair[1]}
        self._session.undo.refine(rough, SettingsChanged.of(made) if made else None)
        for result in results:
            if "Invalid node name" in result.stderr and "Nodes" in fields:
                self._queries.node_names(fields["Nodes"].lstrip("+-"))
            name_mistake(result, fields).check()

    def undo(self, changes: Sequence[SettingsChanged]) -> None:
        """A setting that someone else has changed since is left as it is."""
        now = dict(self._overrides.live.read())
        wanted: dict[Key, str] = {}
        for change in changes:
            self._overrides.note_undo(settings := change.settings())
            for key, (value, former) in settings.items():
                is_ours = value == _UNSEEN or same(key, wanted.get(key, now.get(key)), value)
                if key in now and (is_ours or not self._session.is_shared):
                    wanted[key] = former
        created = {key.name for key, text in wanted.items() if key.field == EXISTS and not text}
        jobs = self._registry.others() if created and self._session.is_shared else []
        used = {name: job for job in jobs for name in created.intersection(job.partitions)}
        if created and not self._session.is_shared:  # Slurm keeps a partition that has any job.
            queue = self._queries.queue(active=True)
            self._registry.end({row.group for row in queue if created.intersection(row.partitions)})
        self.set(
            {
                key: text
                for key, text in wanted.items()
                if key.kind != PARTITION
                or key.name not in created
                or (key.field == EXISTS and key.name not in used)
            }
        )
        if used:
            kept = "; ".join(f"partition {name}, which {job} uses" for name, job in used.items())
            left = [
                c for c in changes if any(Key(PARTITION, n, EXISTS) in c.settings() for n in used)
            ]
            raise Disputed(f"Kept {kept}.", left)

    def set(self, wanted: Values) -> None:
        """Give settings these values for good."""
        live = self._overrides.live
        failures = live.set(wanted, live.read())
        now = live.read()
        if unset := [k for k, text in wanted.items() if self._lingers(k, now.get(k, text), text)]:
            self._overrides.discard(unset)  # scontrol cannot unset them, but a reconfigure does.
            self._supervisor.reconfigure()
            failures = live.set(wanted, live.read())
            now = live.read()
        self._overrides.saw(now)
        if failures:
            raise EnvironmentFailure("\n".join(failures))

    def _lingers(self, key: Key, now: str, wanted: str) -> bool:
        if wanted not in ("NONE", ""):
            return False
        # These show as blank in place of "(null)", which is not worth disturbing others for.
        is_blank = key.field == "ActiveFeatures" and not self._session.is_shared
        return is_blank or not same(key, now, wanted)


def _spelled(kind: str, word: str, keywords: Mapping[str, object]) -> str:
    plain = word.replace("_", "").lower()
    if kind == NODE and plain in ("state", "reason"):
        raise UsageError(f"For a node's {plain}, use drain(), down(), resume() or power_down().")
    for keyword in keywords:
        if keyword.lower() == _SYNONYMS.get(plain, plain):
            return keyword
    raise unknown(f"{kind} field", word, keywords)
