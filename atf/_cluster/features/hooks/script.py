"""The text of a hook's two files: the user's script, and the launcher that Slurm runs."""

from __future__ import annotations

from pathlib import Path
from shlex import quote
from textwrap import dedent
from typing import TYPE_CHECKING

from atf._errors import UsageError

if TYPE_CHECKING:
    from atf._cluster.control.job_registry import JobRegistry

#: What a hook's directory holds.
LAUNCHER, SCRIPT, RUNS, FAILURES, USERS = "launch", "script", "runs", "failures", "users"

# bash adds to the environment and drops from it, so the original is taken from the kernel and
# handed on untouched. The launcher's own commands need a PATH, which Slurm does not give.
_START = """\
#!/bin/bash -p
PATH=/usr/bin:/bin LC_ALL=C IFS= status=0 arguments=("$@")
while read -r -d '' variable; do given+=("$variable"); done < /proc/$$/environ
run() { env -i -- "${given[@]}" "$1" "${arguments[@]}" || failed $?; }
"""
_STOP_AT_FAILURE = 'failed() { exit "$1"; }\n'
_KEEP_FIRST_FAILURE = 'failed() { [ "$status" != 0 ] || status=$1; }\n'
_RUN = "run {0}\n"
# slurmd takes a Prolog or Epilog for a glob, and runs its matches from last to first.
_RUN_GLOB = """\
pattern={0}; matches=($pattern)
for ((i = ${{#matches[@]}} - 1; i >= 0; i--)); do
    [ ! -e "${{matches[i]}}" ] || run "${{matches[i]}}"
done
"""
# Slurm is asked only about the jobs of the users that the run submits as, and only if what it
# has told the hook does not settle it.
_ONLY_OURS = """\
is_ours() {{
    case $SLURM_JOB_WORK_DIR/ in {directories}) return ;; esac
    [[ $SLURM_JOB_STDOUT$SLURM_JOB_NAME$SLURM_JOB_COMMENT != *{label}* ]] || return 0
    [ -e {users}/"$SLURM_JOB_UID" ] || return
    [[ $(PATH={clients}:$PATH timeout 10 squeue --all --noheader --states=all \\
        --jobs="${{SLURM_HET_JOB_ID:-$SLURM_JOB_ID}}" \\
        --Format=Command:0,Name:0,Comment:0,WCKey:0 2>/dev/null) = *{label}* ]]
}}
is_ours || exit "$status"
"""
#: Sets ``node`` for a program that slurmd does not tell which node it is.
FIND_NODE = """\
node=$SLURMD_NODENAME process=$PPID
while [[ -z $node && $process -gt 1 ]]; do
    if [[ $(</proc/$process/comm) = slurmd* ]]; then
        node=$(tr '\\0' '\\n' </proc/$process/cmdline | sed -n '/^-N$/{n;p}')
    fi
    process=$(sed -n 's/^PPid:.//p' /proc/$process/status)
done
"""
# A name that starts with a dot is a draft. The others sort by time.
_RECORD = """\
runs={0} name=$(date +%s%N).$$.$node
(umask 077; printf '%s\\0' "$node" $# "$@" "${{given[@]}}" > "$runs/.$name") &&
mv -- "$runs/.$name" "$runs/$name"
"""
# The marker outlives a script that fails, or that Slurm kills for taking too long.
_RUN_MARKED = """\
marker={1}/$SLURMD_NODENAME.$$
: > "$marker"; run {0}; rm -f -- "$marker"
"""


def only_ours(directory: Path, registry: JobRegistry, clients: Path) -> str:
    """Bash that ends the launcher unless the job is one of the run's own."""
    patterns = [f"{quote(str(path))}/*" for path in (directory.parent, *registry.directories)]
    return _ONLY_OURS.format(
        directories="|".join([f"*{quote(registry.directory_mark)}*", *patterns]),
        label=registry.label_prefix,
        users=quote(str(directory / USERS)),
        clients=quote(str(clients)),
    )


def launcher(
    directory: Path,
    *,
    drains: bool,
    on_nodes: bool,
    earlier: Path | None,
    recording: bool,
    scripted: bool,
    guard: str = "",
) -> str:
    """Bash that runs the hook which it displaced, records the run, and then runs the script."""
    script, runs, failures = (quote(str(directory / name)) for name in (SCRIPT, RUNS, FAILURES))
    parts = [_START, _STOP_AT_FAILURE if drains else _KEEP_FIRST_FAILURE]
    if earlier:
        parts += [(_RUN_GLOB if drains else _RUN).format(quote(str(earlier)))]
    parts += [guard]
    if recording:
        parts += [FIND_NODE if on_nodes else "node=\n", _RECORD.format(runs)]
    if scripted:
        parts += [(_RUN_MARKED if drains else _RUN).format(script, failures)]
    return "".join([*parts, 'exit "$status"\n'])


def plain_text(script: str) -> str:
    """A script without common indentation, a byte-order mark or Windows line ends."""
    if not isinstance(script, str):
        raise UsageError(f"A hook's script is text, not {script!r}. For a file, pass its content.")
    if "\0" in script:
        raise UsageError("A hook's script cannot hold a NUL character. Is it UTF-16, or a binary?")
    return dedent(script.removeprefix("\ufeff").replace("\r\n", "\n"))


def executable(script: str) -> bytes:
    """A script as a file that the kernel can run: bash, unless it has a ``#!`` line."""
    text = plain_text(script).lstrip("\n")
    shebang = "" if text.startswith("#!") else "#!/bin/bash\n"
    return f"{shebang}{text}\n".encode(errors="surrogateescape")
