"""``Accounting``: accounts, users and QOS, and the records of jobs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from atf._backends.base import Consent
from atf._cluster.control.job_registry import JobRegistry
from atf._cluster.control.roster import Roster
from atf._cluster.core.session import Session
from atf._cluster.features.accounting.loader import DumpLoader
from atf._cluster.features.accounting.modify import Modifications
from atf._cluster.features.accounting.progress import Progress
from atf._cluster.features.accounting.setup import AccountingSetup
from atf._cluster.features.accounting.undo import EntityAdded
from atf._cluster.parts.config import Config
from atf._cluster.parts.jobs.job import Job
from atf._cluster.read import accounting_clients as clients
from atf._cluster.read.accounting_clients import Record, Value
from atf._cluster.read.mistakes import name_mistake
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._formats.array_tasks import TaskIds
from atf._formats.job_state import ENDED, PURGED
from atf._hosts.base import StrPath
from atf._wait import DEFAULT_TIMEOUT, wait_until

_LIVE = ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING")
_JOB_ID = re.compile(r"\d+([_+]\d+)?(\.\w+)?", re.ASCII)
_PREEMPTED = re.compile(r"^preempt=(.+)")

#: Settings that would widen what is added beyond what is recorded for the undo.
_SELECTORS = ("names", "accounts", "acct", "clusters", "users")
#: Settings that belong to the user, and not to the new association.
_OF_THE_USER = ("adminlevel", "defaultwckey", "wckeys")


class Accounting:
    """The cluster's accounting database. What is added or changed is undone when its scope ends.

    ``settings`` are those of ``sacctmgr add``, as in ``MaxJobs=1``, ``max_jobs=1``,
    ``QOS=["normal", "high"]`` or ``GrpTRES={"cpu": 4}``. Each ``add_`` method returns once the
    controller knows of the addition, and refuses a name that is taken.

    The first call turns accounting on in a sandbox, or raises ``Unavailable`` on a cluster that
    has none.
    """

    def __init__(
        self,
        session: Session,
        queries: Queries,
        roster: Roster,
        registry: JobRegistry,
        config: Config,
        setup: AccountingSetup,
        loader: DumpLoader,
        modifications: Modifications,
    ) -> None:
        self._session = session
        self._queries = queries
        self._roster = roster
        self._registry = registry
        self._config = config
        self._setup = setup
        self._loader = loader
        self._modifications = modifications

    def load(self, path: StrPath) -> None:
        """Add the records of a ``sacctmgr dump``, or replace the database with a mysqldump.

        The file may be gzipped, and is left as it is. A dump of one cluster becomes this cluster's,
        whatever its name. If it cannot be loaded whole, nothing changes. It takes a sandbox or
        ``consent: disposable``.
        """
        self._loader.load(path)

    def add_account(self, name: str, /, **settings: Value) -> str:
        """Add an account to this cluster, and return its name as Slurm spells it."""
        name, words = clients.name(name, "account").lower(), _words(settings)
        self._permit(f"Adding account {name}")
        if self.show("account", "Account", name=name):
            raise _taken(f"Account {name}")
        self._add(EntityAdded("account", name, self._cluster_name()), words)
        self._await_controller(f"Account={name} UserName= ", "flags=assoc", f"accounts={name}")
        return name

    def add_user(self, name: str, /, account: str, **settings: Value) -> str:
        """Let a user, new to the database or not, use an account. Returns the user's name."""
        name, account = clients.name(name, "user"), clients.name(account, "account").lower()
        words, action = _words(settings), f"Adding user {name} to account {account}"
        self._permit(action)
        cluster = self._cluster_name()
        if self.show("association", "ID", user=name, account=account, cluster=cluster):
            raise _taken(f"The association of user {name} with account {account}")
        known = self.show("user", "DefaultAccount", name=name)
        if known and (setting := clients.among(words, _OF_THE_USER)):
            raise UsageError(f"User {name} exists, so {setting} could not be undone. Leave it out.")
        default = known[0]["DefaultAccount"] if known else None
        if not default or clients.among(words, ["defaultaccount"]):
            # The user's jobs would come under the new association, and be held when it goes.
            self._registry.spare_others(action, lambda job: job.user == name)
        self._add(EntityAdded("user", name, cluster, account, default), words)
        self._await_controller(
            f"Account={account} UserName={name}(", "flags=assoc", f"accounts={account}"
        )
        return name

    def add_qos(self, name: str, /, **settings: Value) -> str:
        """Add a QOS, and return its name as Slurm spells it."""
        name, words = clients.name(name, "QOS").lower(), _words(settings)
        self._permit(f"Adding QOS {name}")
        if self.show("qos", "Name", name=name):
            raise _taken(f"QOS {name}")
        lists = (names for word in words for names in _PREEMPTED.findall(word.lower()))
        victims = {qos.lstrip("+") for names in lists for qos in names.split(",")}
        if theirs := sorted(qos for qos in victims if not self._session.undo.covers("qos", qos)):
            action = f"Adding a QOS that preempts the site's QOS {theirs[0]}"
            self._session.permit(Consent.DISPOSABLE, action)
        self._add(EntityAdded("qos", name), words)
        self._await_controller(f"QOS={name}(", "flags=qos", f"qos={name}")
        return name

    def add_resource(
        self, name: str, /, count: int, server: str = "slurmdb", **settings: Value
    ) -> str:
        """Add a remote licence, and return its name as jobs give it: ``name@server``.

        This cluster gets all ``count`` of them, or the percentage that ``allowed=`` gives.
        """
        name, server = clients.name(name, "licence").lower(), clients.name(server, "server").lower()
        if "@" in name:
            raise UsageError(f"Give the server of {name} apart, as server=.")
        words = [re.sub("(?i)^allowed=", "PercentAllowed=", word) for word in _words(settings)]
        words += [] if clients.among(words, ["percentallowed"]) else ["PercentAllowed=100"]
        self._permit(f"Adding licence {name}")
        if self.show("resource", "Name", name=name, server=server):
            raise _taken(f"Licence {name}@{server}")
        change = EntityAdded("resource", name, self._cluster_name(), server=server)
        self._add(change, [*clients.words({"Type": "License", "Count": count}), *words])
        self._await_controller(f"LicenseName={name}@{server}", kind="licenses")
        return f"{name}@{server}"

    def modify_qos(self, name: str, /, **settings: Value) -> None:
        """Change settings of a QOS. ``-1`` clears a limit."""
        self._modify("qos", clients.name(name, "QOS").lower(), settings)

    def modify_account(self, name: str, /, **settings: Value) -> None:
        """Change settings of an account, or of its association with this cluster."""
        self._modify("account", clients.name(name, "account").lower(), settings)

    def modify_user(self, name: str, /, account: str | None = None, **settings: Value) -> None:
        """Change settings of a user, in one ``account`` or in all on this cluster."""
        where = [] if account is None else [f"account={clients.name(account, 'account').lower()}"]
        self._modify("user", clients.name(name, "user"), settings, *where)

    def shares(self) -> list[Record]:
        """What sshare has of each association, parents first. An account's own has no ``User``.

        The fields are ``Account``, ``User``, ``Partition``, ``RawShares``, ``NormShares``,
        ``RawUsage``, ``NormUsage``, ``EffectvUsage``, ``FairShare``, ``LevelFS``, ``GrpTRESMins``,
        ``GrpTRESRaw`` and ``TRESRunMins``.
        """
        self._setup.provide()
        return clients.sshare(self._queries)

    def accounts(self) -> list[str]:
        """The names of all accounts."""
        return [record["Account"] for record in self.show("account", "Account")]

    def users(self) -> list[str]:
        """The names of all users."""
        return [record["User"] for record in self.show("user", "User")]

    def qos(self) -> list[str]:
        """The names of all QOS."""
        return [record["Name"] for record in self.show("qos", "Name")]

    def show(self, entity: str, /, *fields: str, **conditions: Value) -> list[Record]:
        """Fields of ``sacctmgr show``: ``show("association", "User", "MaxJobs", account="a")``."""
        self._setup.provide()
        return clients.show(self._queries, entity, fields, clients.words(conditions))

    def records(self, job: Job | int | str, /, *fields: str) -> list[Record]:
        """What sacct has now of a job and its steps: the usual fields, and those that are named."""
        job_id, fields = _job_id(job), (*clients.JOB_FIELDS, *fields)
        self._setup.provide()
        found = clients.sacct(self._queries, job_id, fields)
        array, _, task = job_id.partition("_")
        if found or not task.isdecimal():
            return found
        # sacct does not look for a task among those that are queued together.
        rows = clients.sacct(self._queries, array, fields, "--allocations")
        return [row for row in rows if int(task) in TaskIds(row["JobID"].partition("_")[2])]

    def wait_for(
        self,
        job: Job | int | str,
        /,
        *states: str,
        step: int | str | None = None,
        fields: Sequence[str] = (),
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Record:
        """The record of a job or of its ``step``, once sacct shows one of ``states``, or any end.

        For an array or a heterogeneous job, every part must, and the first is returned.
        Raises ``WaitError`` at once if the record ends in another state.
        """
        wanted = _states(states)
        name = _job_id(job if step is None else f"{_job_id(job)}.{step}")
        job_id, _, step_id = name.partition(".")
        more = [fields] if isinstance(fields, str) else fields

        def probe() -> Progress:
            is_whole = job_id.isdecimal() and self._roster.controller_answers()
            parts = self._queries.job_records(int(job_id)) if is_whole else []
            return Progress(job_id, step_id, self.records(job_id, *more), parts)

        def hopeless(seen: Progress) -> str | None:
            wrong = [state for state in seen.states if state in ENDED - wanted]
            return f"it ended as {wrong[0]}" if wrong else None

        return wait_until(
            self._session.clock,
            probe,
            lambda seen: wanted.issuperset(seen.states),
            wanted=f"sacct to show {name} as {' or '.join(states) or 'ended'}",
            timeout=timeout,
            describe=lambda seen: ", ".join(seen.states),
            hopeless=hopeless,
        ).records[0]

    def _permit(self, action: str) -> None:
        self._setup.provide()
        self._session.permit(Consent.MODIFY, action)

    def _modify(self, entity: str, name: str, settings: dict[str, Value], *where: str) -> None:
        words = _words(settings)
        if setting := clients.among(words, ["newname", "wckeys"]):
            raise UsageError(f"{setting} could not be undone. Leave it out.")
        self._setup.provide()
        narrowed = [] if entity == "qos" else [f"cluster={self._cluster_name()}", *where]
        self._modifications.modify(entity, name, narrowed, words)

    def _cluster_name(self) -> str:
        config = self._config
        return (config.get("ClusterName") or config.live("ClusterName") or "").lower()

    def _add(self, change: EntityAdded, words: Sequence[str]) -> None:
        self._session.undo.record(change)
        result = clients.sacctmgr(self._queries, "add", change.entity, *change.selector(), *words)
        name_mistake(result, [change.account, *(word.partition("=")[0] for word in words)]).check()

    def _await_controller(self, entry: str, *selector: str, kind: str = "assoc_mgr") -> None:
        """slurmdbd tells the controller in its own time, and a job that came first would fail."""
        ask = self._queries.ask
        if self._roster.controller_answers():
            wait_until(
                self._session.clock,
                lambda: ask("scontrol", "show", kind, *selector).check().stdout,
                lambda listing: entry.lower() in listing.lower(),
                wanted=f"slurmctld to learn of {entry.rstrip('( ')}",
                describe=lambda _: f"`scontrol show {kind}` lacks it",
            )


def _words(settings: dict[str, Value]) -> list[str]:
    words = clients.words(settings)
    if setting := clients.among(words, _SELECTORS):
        raise UsageError(f"{setting} is no setting. Each call is about one thing, on this cluster.")
    return words


def _taken(what: str) -> UsageError:
    return UsageError(f"{what} exists already, and is left as it is. Choose another name.")


def _job_id(job: Job | int | str) -> str:
    text = str(job)
    if not _JOB_ID.fullmatch(text):
        raise UsageError(f"{job!r} is no job. Give a Job, or an id such as 12, '12_3' or '12.0'.")
    return text


def _states(states: Sequence[str]) -> frozenset[str]:
    known = sorted({*ENDED, *_LIVE} - {PURGED})
    for state in states:
        if str(state).upper() not in known:
            raise UsageError(f"sacct has no state {state!r}. Choose from: {', '.join(known)}.")
    return frozenset(map(str.upper, states) if states else ENDED)
