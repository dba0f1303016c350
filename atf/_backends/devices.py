"""Stand-ins for the devices that gres.conf names, which behave like /dev/null."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from atf._errors import FormatError
from atf._formats import hostlist

if TYPE_CHECKING:
    from atf._backends.base import Backend
    from atf._formats.config import ConfigFile

#: Arguments: a directory of the run's, and the paths. Each link leads through one of its own in
#: that directory, so a test can tell one from another, and a sweep can tell whose it is.
LINK_DEVICES = r"""
set -e
own=$1; shift
for d; do
    [ ! -c "$d" ] || continue
    mkdir -p -m 755 -- "${d%/*}" "$own"
    null=$own/${d//\//_}.null
    ln -sfT /dev/null "$null"
    [ ! -L "$d" ] || [ -e "$d" ] || [[ $(readlink -- "$d") != */atf-*/*null ]] || rm -- "$d"
    ln -sT -- "$null" "$d"
done
"""
#: Slurm's own limit for one node's gres.conf line is 1,024.
_MOST_DEVICES = 1024


def provide_devices(backend: Backend, before: ConfigFile, after: ConfigFile) -> None:
    """Stand in for the devices that gres.conf has come to name, on a cluster that we made.

    One that it named before is left alone, since a test may have taken it away.
    """
    if backend.throwaway and (new := sorted(set(_named(after)) - set(_named(before)))):
        backend.stand_in_devices(new)


def _named(gres: ConfigFile) -> Iterable[str]:
    for key, value, rest in gres.statements():
        for name, text in {key: value, **rest}.items():
            if name.lower() in ("file", "files", "multiplefiles"):
                with suppress(FormatError):  # slurmd will say what is wrong with it.
                    paths = map(posixpath.normpath, hostlist.expand(text)[:_MOST_DEVICES])
                    yield from (path for path in paths if path.startswith("/dev/"))
