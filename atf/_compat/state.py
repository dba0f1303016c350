"""What the flat functions remember about a module's cluster, ``atf.properties`` included."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from atf._backends.base import Consent
from atf._compat import context
from atf._compat.settings import Suite
from atf._errors import Unavailable, UsageError
from atf._formats.config_places import spool_dir, state_dir

if TYPE_CHECKING:
    from atf._cluster.engine import Engine
    from atf._formats.config import ConfigFile
    from atf._hosts.base import Host
    from atf._runtimes import Runtime

#: One dict for the whole run, as a module may keep a reference to it while it is imported.
PROPERTIES: dict[str, Any] = {}


class State:
    """Begins with the first flat call on a cluster, and ends with the module."""

    def __init__(self, where: context.Context) -> None:
        self.engine = where.engine
        self.suite = Suite.of(where.module, where.config.rootpath)
        #: ``SlurmTestUser``, which commands run as unless they name another.
        self.test_user = _configured_user(self.engine, self.suite)
        #: ``atf.nodes``.
        self.nodes: dict[str, dict[str, Any]] = {}
        #: Every job that was recorded, even after its clean-up.
        self.known_jobs: set[int] = set()
        #: Whether the module has called ``require_slurm_running``.
        self.cluster_required = False
        #: Whether the files hold changes that the running daemons have yet to get.
        self.unapplied = False
        #: The ``old`` and the ``new`` build, in an upgrade set-up.
        self.upgrade: dict[str, Runtime] = {}
        self.spank_tmp_made = False
        #: From ``backup_config_file``. A missing file counts as empty.
        self.backups: dict[str, str] = {}
        #: For each remote host, the directories that serve as our working directories.
        self.directories: dict[tuple[Host, Path], Path] = {}
        #: Closed at the very end of the module.
        self.cleanup = ExitStack()
        self.properties = PROPERTIES
        self._defaults = _initial_properties(self, where)
        self.properties.update(self._defaults)

    def module_variables(self) -> dict[str, str]:
        """What Lmod has set, which every command gets, whoever runs it and wherever."""
        touched = self.properties["lmod-touched-vars"]
        return {name: os.environ[name] for name in touched if name in os.environ}

    def own_jobs(self) -> list[int]:
        """The jobs that were recorded since the last clean-up, by us or by the test."""
        return list(self.properties["submitted-jobs"])

    def finish(self) -> None:
        """Release what the module held, and forget what it added to the properties."""
        global _state  # noqa: PLW0603 (the flat interface is global by design)
        try:
            self.cleanup.close()
        finally:
            _state = None
            self.properties.clear()
            self.properties.update(self._defaults)


_state: State | None = None
_lock = threading.RLock()


def current() -> State:
    """The state of the current cluster."""
    global _state  # noqa: PLW0603
    where = context.current()
    with _lock:
        if _state is None or _state.engine is not where.engine:
            _state = State(where)
        return _state


def existing(engine: Engine) -> State | None:
    """The state of that cluster, if a flat function has been used on it."""
    return _state if _state and _state.engine is engine else None


def engine() -> Engine:
    """The cluster that flat functions act on."""
    return current().engine


def require_auto(action: str) -> None:
    """Skip in local-config. ``action`` is the subject of "... needs --auto-config"."""
    if not context.current().auto_config:
        raise Unavailable(f"{action} needs --auto-config.")


@contextmanager
def changing(action: str, needed: Consent = Consent.MODIFY) -> Iterator[Engine]:
    """Skip unless the cluster may be changed, and make the change last until the module ends."""
    require_auto(action)
    session = engine().session
    session.permit(needed, action)
    with session.undo.recording_in(session.undo.outermost):
        yield engine()


@contextmanager
def editing(file: str, action: str) -> Iterator[ConfigFile]:
    """Change a config file until the module ends, and tell no daemon."""
    with changing(action) as target, target.editor.edit(file, apply=False) as config:
        yield config


def module_name(module: Path | None) -> str:
    """A module's file name as ``properties["test_name"]`` gives it."""
    return re.sub(r"\W", "_", module.name)[:30] if module else ""


def _configured_user(engine: Engine, suite: Suite) -> str | None:
    user = suite.settings.get("slurmtestuser")
    if not user or engine.session.run(["id", "--", user], cwd="/").ok:
        return user or None
    if engine.backend.throwaway:  # The file describes another installation.
        return None
    raise UsageError(f"{suite.settings_file} has SlurmTestUser={user}, but there is no such user.")


def _initial_properties(state: State, where: context.Context) -> dict[str, Any]:
    settings, option = state.suite.settings, where.config.getoption
    return {
        **_installation(state.engine),
        **_users(state),
        **_trees(state),
        "auto-config": where.auto_config,
        "allow-slurmdbd-modify": bool(option("--allow-slurmdbd-modify", False)),
        "no-color": bool(option("--no-color", False)),
        "test_name": module_name(where.module),
        "module-start-time": time.time(),
        "influxdb_host": settings.get("influxdb_host", "localhost"),
        "influxdb_port": settings.get("influxdb_port", 8086),
        "influxdb_db": settings.get("influxdb_db", "slurm"),
        "orig-environment": dict(os.environ),
        "orig-pypath": list(sys.path),
        "submitted-jobs": [],
        "slurm-started": False,
        "slurmrestd-started": False,
        "influxdb-started": False,
        "forced_upgrade_setup": False,
        "slurmds-started": [],
        "nodes": [],
        "configurations-modified": set(),
        "lmod-touched-vars": set(),
    }


def _installation(engine: Engine) -> dict[str, str]:
    backend, config = engine.backend, engine.config.read()
    prefix = backend.build.sbin_dir.parent
    log_file = config.get("SlurmctldLogFile", "/var/log/slurm/slurmctld.log")
    paths = {
        "slurm-prefix": prefix,
        "slurm-bin-dir": backend.build.bin_dir,
        "slurm-sbin-dir": backend.build.sbin_dir,
        "slurm-config-dir": backend.config_dir,
        "slurm-config-orig-dir": prefix / "etc.orig",
        "slurm-logs-dir": PurePosixPath(log_file).parent,
        "slurm-spool-dir": spool_dir(config),
        "slurm-tmpfs": config.get("TmpFS", "/tmp"),
        "statesaveloc": state_dir(config),
    }
    return {key: str(path) for key, path in paths.items()}


def _users(state: State) -> dict[str, Any]:
    engine = state.engine
    user = state.test_user or engine.backend.test_user
    if user in engine.backend.own_users:
        uid = gid = engine.backend.own_users[user]
        sudo = True
    else:
        ids = engine.session.run(["sh", "-c", 'id -u -- "$0" && id -g -- "$0"', user], cwd="/")
        uid, gid = map(int, ids.check().stdout.split())
        sudo = engine.backend.login.admin == "root" and engine.session.admin("true", check=False).ok
    return {
        "slurm-user": engine.store.slurm_user,
        "test-user": user,
        "test-user-uid": uid,
        "test-user-gid": gid,
        "test-user-set": state.test_user is not None,
        "sudo-rights": sudo,
    }


def _trees(state: State) -> dict[str, str]:
    python_dir, settings = state.suite.python_dir, state.suite.settings
    build, checkout = state.engine.backend.build, python_dir.parent.parent
    source_dir, build_dir = (getattr(build, name, None) for name in ("source_dir", "build_dir"))
    paths = {
        "slurm-source-dir": settings.get("slurmsourcedir") or source_dir or checkout,
        "slurm-build-dir": settings.get("slurmbuilddir") or build_dir or checkout,
        "testsuite_base_dir": python_dir.parent,
        "testsuite_python_lib": python_dir / "lib",
        "testsuite_scripts_dir": python_dir / "scripts",
        "testsuite_check_dir": python_dir / "check",
        "testsuite_data_dir": python_dir / "data",
    }
    return {key: str(path) for key, path in paths.items()}
