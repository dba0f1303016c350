"""The site's hosts, keys, files and database, all on one machine."""

from __future__ import annotations

import posixpath
import re

from atf._formats.config_places import DEFAULT_STATE_DIR
from atf._site.editor import Editor
from atf._site.folder import CONFIG_DIR
from atf._site.target import Target
from atf._site.twin import Directory, Twin

_ONE_HOST = "The twin is one machine, and reaches no other."
_NO_BACKUP = "The twin has one controller. The mark backup_controller=True adds a backup."
_OWN_DATABASE = "The twin has a database server of its own."
_LOGS_ARE_READ = "Tests read the log from a file."
_PER_NODE = "All nodes share one machine, so each needs its own."
_ADDRESS = re.compile(r"[\d.]+|.*:.*")
_NETWORK_OPTIONS = ("noinaddrany", "noctldinaddrany", "enableipv6", "disableipv4")


def gather_hosts(twin: Twin, conf: Editor) -> None:
    """Have every host that slurm.conf names be the sandbox."""
    controllers = conf.lines("SlurmctldHost") or conf.lines("ControlMachine")[-1:]
    for primary in controllers[:1]:
        name, _, address = primary.value().partition(",")[0].rstrip(")").partition("(")
        twin.host_name = name
        if "," in primary.value() or _ADDRESS.fullmatch(address):
            conf.change(primary, name, _ONE_HOST)
        elif address:
            twin.host_names.append(address)
    for line in controllers[1:]:
        conf.change(line, None, _NO_BACKUP)
    for key in ("BackupController", "BackupAddr"):
        conf.set(key, None, _NO_BACKUP)
    for key in ("AccountingStorageBackupHost", "AccountingStorageExternalHost"):
        conf.set(key, None, _ONE_HOST)
    for key in ("ControlAddr", "SlurmctldAddr", "AccountingStorageHost"):
        if _ADDRESS.fullmatch(conf.get(key)):
            conf.set(key, twin.host_name or None, _ONE_HOST)
        elif conf.get(key):
            twin.host_names.append(conf.get(key))
    conf.drop_items("CommunicationParameters", _NETWORK_OPTIONS.__contains__, _ONE_HOST)
    for line in conf.lines("PartitionName"):
        if (hosts := line.record()[1].get("allocnodes", "ALL")).upper() != "ALL":
            own = dict.fromkeys([hosts, twin.host_name.partition(".")[0], twin.host_name])
            why = "The twin has no login nodes, so its jobs come from the controller."
            conf.note(line, "AllocNodes", hosts, ",".join(own), why)
            conf.set_fields(line, {"AllocNodes": ",".join(own)})


def supply_directories(twin: Twin, conf: Editor, target: Target) -> None:
    """Keep the controller's paths, and give each slurmd its own."""
    conf.set("PluginDir", None, "The plugins are those of the build under test.")
    files = ["SlurmctldLogFile", "SlurmdLogFile", "SlurmSchedLogFile"]
    files += ["JobCompLoc"] if conf.get("JobCompType").endswith("filetxt") else []
    _anchor(conf, "StateSaveLocation", "SlurmdSpoolDir", "TmpFS", *files)
    if not _is_file(conf.get("SlurmctldLogFile")):
        conf.set("SlurmctldLogFile", f"{target.log_dir}/slurmctld.log", _LOGS_ARE_READ)
    if "%n" not in conf.get("SlurmdLogFile"):
        conf.set("SlurmdLogFile", f"{target.log_dir}/slurmd.%n.log", _PER_NODE)
    if posixpath.dirname(conf.get("SlurmctldPidFile").removeprefix("/var")) != target.run_dir:
        why = "A backup controller would find the primary's there."
        conf.set("SlurmctldPidFile", f"{target.run_dir}/slurmctld.pid", why)
    conf.set("SlurmdPidFile", f"{target.run_dir}/slurmd.%n.pid", _PER_NODE)
    if "%n" not in (spool := conf.get("SlurmdSpoolDir", "/var/spool/slurmd")):
        conf.set("SlurmdSpoolDir", posixpath.join(spool.replace("%h", "h"), "%n"), _PER_NODE)
    twin.controller_log = conf.get("SlurmctldLogFile")
    twin.state_dir = conf.get("StateSaveLocation", DEFAULT_STATE_DIR)
    for key in ("SlurmdSpoolDir", *files):
        _supply(twin, conf.origin(key), _parent(conf.get(key)))
    _supply(twin, conf.origin("StateSaveLocation"), twin.state_dir)
    if scratch := conf.get("TmpFS"):
        shared = posixpath.normpath(_parent(scratch) if "%" in scratch else scratch)
        twin.directories[shared] = Directory(conf.origin("TmpFS"), 0o1777, "root")


def supply_keys(twin: Twin, conf: Editor, target: Target, *, needs_munge: bool) -> None:
    """Make new keys where the site has its own. It serves slurm.conf and slurmdbd.conf alike."""
    if conf.get("AuthType").endswith("/slurm") and needs_munge:
        why = "Resting nodes, and AllocNodes on one machine, work only with munge."
        conf.set("AuthType", "auth/munge", why)
        conf.set("CredType", None, why)
        conf.drop_items("AuthInfo", "use_client_ids".__eq__, why)
    own_munge = "The twin has one munged, at the usual socket."
    conf.drop_items("AuthInfo", lambda item: item.startswith(("socket=", "/")), own_munge)
    conf.set("AccountingStoragePass", None, own_munge)
    for key in ("TLSType", "TLSParameters", "CertmgrType", "CertmgrParameters"):
        conf.set(key, None, "The twin has none of the site's certificates.")
    if "auth/jwt" not in target.plugins:
        conf.set("AuthAltTypes", None, f"This build of Slurm {target.version} has no auth/jwt.")
    why = "The twin has no identity provider. It signs its own tokens."
    conf.drop_items("AuthAltParameters", lambda item: item.startswith("jwks="), why)
    for item in conf.items("AuthAltParameters"):
        if item.lower().startswith("jwt_key=/"):
            twin.keys.add(posixpath.normpath(item.partition("=")[2]))


def use_own_database(twin: Twin, dbd: Editor, conf: Editor, target: Target) -> None:
    """Point slurmdbd.conf at the sandbox's MariaDB. A site without the file gets one."""
    noted = len(twin.changes)
    dbd.set("DbdHost", "localhost", _ONE_HOST)
    for key in ("DbdAddr", "DbdBackupHost"):
        dbd.set(key, None, _ONE_HOST)
    dbd.drop_items("CommunicationParameters", _NETWORK_OPTIONS.__contains__, _ONE_HOST)
    dbd.set("PluginDir", None, "The plugins are those of the build under test.")
    together = "slurmdbd runs beside the controller, and must agree with it."
    dbd.set("SlurmUser", twin.slurm_user, together)
    if dbd.get("AuthType", "?") != conf.get("AuthType", "auth/munge"):
        dbd.set("AuthType", conf.get("AuthType", "auth/munge"), together)
    if dbd.get("DbdPort", "6819") != conf.get("AccountingStoragePort", "6819"):
        dbd.set("DbdPort", conf.get("AccountingStoragePort", "6819"), together)
    dbd.set("StorageType", "accounting_storage/mysql", _OWN_DATABASE)
    dbd.set("StorageHost", "127.0.0.1", _OWN_DATABASE)
    dbd.set("StorageUser", target.database_user, _OWN_DATABASE)
    for key in ("BackupHost", "Port", "Pass", "PassScript", "Parameters"):
        dbd.set(f"Storage{key}", None, _OWN_DATABASE)
    _anchor(dbd, "LogFile", "PidFile", "ArchiveDir")
    if not _is_file(dbd.get("LogFile")):
        dbd.set("LogFile", f"{target.log_dir}/slurmdbd.log", _LOGS_ARE_READ)
    for key, default in (("LogFile", ""), ("PidFile", "/var/run/slurmdbd.pid")):
        _supply(twin, dbd.origin(key), _parent(dbd.get(key, default)))
    _supply(twin, dbd.origin("ArchiveDir"), dbd.get("ArchiveDir"))
    twin.private.update(posixpath.normpath(document.path) for document in dbd.tree.documents)
    if not dbd.exists:
        del twin.changes[noted:]
        if has_accounting(conf):
            why = "The folder has none, so slurmdbd runs with Slurm's defaults."
            twin.note(f"{CONFIG_DIR}/slurmdbd.conf", "slurmdbd.conf", None, "a new file", why)


def has_accounting(conf: Editor) -> bool:
    return conf.get("AccountingStorageType").lower().endswith("slurmdbd")


def _anchor(file: Editor, *keys: str) -> None:
    for key in keys:
        if not file.get(key, "/").startswith("/"):
            file.set(key, f"/{file.get(key)}", "A relative path depends on where a daemon starts.")


def _is_file(log: str) -> bool:
    return log.startswith("/") and not log.startswith(("/dev/", "/proc/"))


def _parent(path: str) -> str:
    """The deepest directory above it that is the same for all nodes."""
    return posixpath.dirname(re.sub("%[nh].*", "any", path))


def _supply(twin: Twin, origin: str, directory: str) -> None:
    if directory.startswith("/"):
        twin.directories[posixpath.normpath(directory)] = Directory(origin, 0o755, twin.slurm_user)
