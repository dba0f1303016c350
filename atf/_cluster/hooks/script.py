"""The text of a hook's two files: the user's script, and the launcher that Slurm runs."""

from __future__ import annotations

from pathlib import Path
from shlex import quote
from textwrap import dedent

from atf._errors import UsageError

#: What a hook's directory holds.
LAUNCHER, SCRIPT, RUNS, FAILURES = "launch", "script", "runs", "failures"

# bash adds to the environment and drops from it, so the original is taken from the kernel and
# handed on untouched. The launcher's own commands need a PATH, which Slurm does not give.
_START = """\
#!/bin/bash
PATH=/usr/bin:/bin LC_ALL=C IFS= status=0
while read -r -d '' variable; do given+=("$variable"); done < /proc/$$/environ
run() { env -i -- "${given[@]}" "$1" || failed $?; }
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
# A name that starts with a dot is a draft. The others sort by time.
_RECORD = """\
runs={0} name=$(date +%s%N).$$.$SLURMD_NODENAME
printf '%s\\0' "${{given[@]}}" > "$runs/.$name" && mv -- "$runs/.$name" "$runs/$name"
"""
# The marker outlives a script that fails, or that Slurm kills for taking too long.
_RUN_MARKED = """\
marker={1}/$SLURMD_NODENAME.$$
: > "$marker"; run {0}; rm -f -- "$marker"
"""


def launcher(
    directory: Path, *, on_nodes: bool, earlier: Path | None, recording: bool, scripted: bool
) -> str:
    """Bash that runs the hook which it displaced, records the run, and then runs the script."""
    script, runs, failures = (quote(str(directory / name)) for name in (SCRIPT, RUNS, FAILURES))
    parts = [_START, _STOP_AT_FAILURE if on_nodes else _KEEP_FIRST_FAILURE]
    if earlier:
        parts += [(_RUN_GLOB if on_nodes else _RUN).format(quote(str(earlier)))]
    if recording:
        parts += [_RECORD.format(runs)]
    if scripted:
        parts += [(_RUN_MARKED if on_nodes else _RUN).format(script, failures)]
    return "".join([*parts, 'exit "$status"\n'])


def executable(script: str) -> bytes:
    """A script as a file that the kernel can run: bash, unless it has a ``#!`` line."""
    __tracebackhide__ = True
    if not isinstance(script, str):
        raise UsageError(f"A hook's script is text, not {script!r}. For a file, pass its content.")
    text = dedent(script.removeprefix("\ufeff").replace("\r\n", "\n")).lstrip("\n")
    if "\0" in text:
        raise UsageError("A hook's script cannot hold a NUL character. Is it UTF-16, or a binary?")
    shebang = "" if text.startswith("#!") else "#!/bin/bash\n"
    return f"{shebang}{text}\n".encode(errors="surrogateescape")
