"""``Target``: what the rewrite needs to know of the sandbox that is to run a twin."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from atf._formats.version import Version


class Target(NamedTuple):
    version: Version
    plugins: Collection[str]
    #: The ``CgroupPlugin`` with which its slurmd runs without cgroups.
    idle_cgroup_plugin: str
    #: Where its nodes are reached.
    address: str
    log_dir: str
    run_dir: str
    #: The users that every sandbox has, each with a group of the same name and number.
    users: Mapping[str, int]
    test_user: str
    #: The one whom its database lets in.
    database_user: str
    #: A site with more nodes than this starts each slurmd only when its node gets work.
    most_started: int
