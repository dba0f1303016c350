"""The Slurm that is installed on a host, and who we are there."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from atf._backends.attached.fleet import output_of
from atf._errors import EnvironmentFailure
from atf._formats.version import Version
from atf._hosts.base import Host
from atf._runtimes import build_tree, installed
from atf._runtimes.model import name_plugins

# Prints NUL-separated pairs of a name and a value. The arguments are globs for plugin folders.
_EXAMINE = r"""
say() { printf '%s\0%s\0' "$@"; }
say user "$(id -un)"
say home "$HOME"
say names "$(uname -n) $(hostname -I 2>/dev/null)"
if ! scontrol=$(command -v scontrol); then
    # Environment modules and profile.d reach only a login shell, which may print anything.
    ask() { bash -lc "printf '\n@%s\n' \"$1\"" 2>/dev/null | sed -n 's/^@//p' | tail -n 1; }
    scontrol=$(ask '$(command -v scontrol)')
    [ -n "$scontrol" ] || exit 0
    say off_path yes
    SLURM_CONF=${SLURM_CONF:-$(ask '$SLURM_CONF')}
fi
say chosen_conf "$SLURM_CONF"
bin=$(dirname -- "$(realpath -- "$scontrol")")
prefix=${bin%/*}
[ -d "$prefix/sbin" ] && sbin=$prefix/sbin || sbin=$bin
say bin "$bin"
say sbin "$sbin"
say programs "$(cd "$bin" && echo s*; cd "$sbin" && echo s*)"
for glob; do
    for library in "$prefix"/$glob/libslurmfull.so; do
        [ -e "$library" ] || continue
        say plugin_dir "${library%/*}"
        say plugins "$(cd "${library%/*}" && echo *.so)"
        say default_conf "$(LC_ALL=C grep -azE '^/.*/slurm\.conf$' "$library" |
            grep -azvx /run/slurm/conf/slurm.conf | head -zn 1 | tr -d '\0')"
        exit 0
    done
done
"""


@dataclass(frozen=True)
class Installation:
    """What one host has."""

    host: Host
    user: str
    home: Path
    #: Its host name and addresses.
    names: tuple[str, ...]
    bin_dir: Path
    sbin_dir: Path
    #: Whether only a login shell has ``bin_dir`` on its PATH.
    off_path: bool
    programs: frozenset[str]
    plugin_dir: Path | None
    plugins: frozenset[str]
    #: The slurm.conf that SLURM_CONF names.
    chosen_conf: Path | None
    #: The one that is compiled in.
    default_conf: Path | None

    @classmethod
    def examine(cls, host: Host) -> Installation:
        """Raises ``EnvironmentFailure`` if the host has no Slurm."""
        words = output_of(host, _EXAMINE, *installed.PLUGIN_DIRS).split("\0")
        facts = dict(zip(words[::2], words[1::2], strict=False))
        if "bin" not in facts:
            raise EnvironmentFailure(
                f"There is no scontrol on the PATH of {facts['user']} on {host.name}. "
                "Use a host that has Slurm's commands, or give their `prefix` in atf.yaml."
            )
        paths = {name: Path(value) for name, value in facts.items() if value.startswith("/")}
        return cls(
            host=host,
            user=facts["user"],
            home=paths.get("home", Path("/")),
            names=tuple(facts["names"].split()),
            bin_dir=paths["bin"],
            sbin_dir=paths["sbin"],
            off_path="off_path" in facts,
            programs=frozenset(facts["programs"].split()).intersection(installed.PROGRAMS),
            plugin_dir=paths.get("plugin_dir"),
            plugins=name_plugins(facts.get("plugins", "").split()),
            chosen_conf=paths.get("chosen_conf"),
            default_conf=paths.get("default_conf"),
        )

    def readable_conf(self) -> Path | None:
        """The slurm.conf that clients on this host read, if it is a file there."""
        usual = [self.default_conf or "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"]
        script = 'for f; do if [ -f "$f" ]; then printf %s "$f"; exit; fi; done'
        found = output_of(self.host, script, *([self.chosen_conf] if self.chosen_conf else usual))
        return Path(found) if found else None


@dataclass(frozen=True)
class FoundBuild:
    """A cluster's Slurm, as its login host and its controller describe it."""

    version: Version
    origin: str
    bin_dir: Path
    sbin_dir: Path
    plugins: frozenset[str] = field(repr=False)
    programs: frozenset[str] = field(repr=False)
    installation: Installation = field(repr=False)

    def __str__(self) -> str:
        return f"Slurm {self.version} ({self.origin})"

    def build_config(self, name: str) -> str | None:
        """What config.h would say, going by the plugins."""
        plugin_dir = self.installation.plugin_dir or Path("/")
        return build_tree.infer_macro(name, self.plugins, plugin_dir, self._holds)

    def _holds(self, file: Path, text: str) -> bool:
        return self.installation.host.run(["grep", "-qF", "--", text, str(file)], cwd="/").ok
