"""From a site's files to its twin's. Nothing here reads or writes a file."""

from __future__ import annotations

import re

from atf._errors import FormatError
from atf._formats import config_resolve
from atf._site import nodes, people, places, plugins, programs
from atf._site.editor import Editor
from atf._site.folder import SiteFolder
from atf._site.target import Target
from atf._site.twin import Twin

#: What makes the sandbox a machine. A site's copy does not replace it.
_THE_SANDBOXES = re.compile(
    r"/[^/]*|/(dev|proc|sys|run/atf|etc/munge|etc/pam\.d)/.*"
    r"|/etc/(passwd|group|g?shadow|hosts|hostname|host\.conf|nsswitch\.conf|profile|ld\.so\..*)"
    r"|/etc/slurm/(slurm\.key|slurm\.jwks|jwt_hs256\.key)"
)


def rewrite(folder: SiteFolder, target: Target) -> Twin:
    """Raises ``FormatError`` for nodes or partitions that Slurm could not read either."""
    files = {path: f for path, f in folder.files.items() if not _THE_SANDBOXES.fullmatch(path)}
    twin = Twin(folder, files)
    try:
        _rewrite(twin, target)
    except FormatError as error:
        raise FormatError(folder.in_own_terms(str(error))) from None
    twin.changes.sort(key=lambda change: (change.file, change.line is None, change.line or 0))
    return twin


def _rewrite(twin: Twin, target: Target) -> None:
    names = ("slurm.conf", "slurmdbd.conf", "gres.conf", "helpers.conf", "topology.conf")
    conf, dbd, gres, helpers, _ = files = [Editor(twin, name, target.version) for name in names]
    defined, partitions = config_resolve.nodes(conf.tree), config_resolve.partitions(conf.tree)
    is_large = len(defined) > target.most_started
    twin.slurm_user = conf.get("SlurmUser", "root")

    places.gather_hosts(twin, conf)
    places.supply_directories(twin, conf, target)
    # Under auth/slurm, a slurmd would vouch for every client with its own node's name.
    needs_munge = is_large or any("allocnodes" in fields for fields in partitions.values())
    for file in (conf, dbd):
        places.supply_keys(twin, file, target, needs_munge=needs_munge)
    places.use_own_database(twin, dbd, conf, target)
    plugins.set_confinement_aside(twin, conf, target)
    plugins.set_hardware_aside(twin, conf, target)
    plugins.drop_missing(twin, conf, target)
    programs.replace_actors(twin, conf, dbd)
    programs.keep_hooks(twin, conf, helpers)
    programs.supply_what_scripts_assume(twin)
    nodes.place_nodes(twin, conf, defined, target)
    if is_large:
        nodes.start_on_demand(conf, defined)
    nodes.describe_gpus(twin, gres, defined)
    people.supply_users(twin, conf, partitions, target)
    if places.has_accounting(conf):
        people.supply_accounts(twin, conf, partitions, target)
    for file in files:
        file.save()
