"""``atf repro --bundle``: the test, its settings, versions and evidence, to run elsewhere."""

from __future__ import annotations

import argparse
import json
import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from atf._checkout import find_suite
from atf._cli.series import Series
from atf._errors import EnvironmentFailure, UsageError
from atf._report import html, renderings, sources, storage

FORMAT = 1
MOST_FILES, MOST_BYTES = 2000, 50 << 20

_ARCHIVES = {".tar.gz": "gztar", ".tgz": "gztar", ".tar": "tar", ".zip": "zip"}
#: pytest's options that mean something only among this machine's files.
_LOCAL_OPTIONS = (
    *("-c", "--config-file", "--rootdir", "--confcutdir", "--basetemp"),
    *("--atf-shard", "--atf-writable", "--atf-site"),
)
_REPLACEABLE = ("-k", "-m", "--atf-warp", "--atf-upgrade-from")
_SCRIPT = """\
#!/bin/sh
# Runs the test again. Arguments are added, and win: sh run.sh --bad /opt/slurm-rc
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit 2
{environment}given=$(printf ' %s ' "$@")
is_given() {{ case $given in *" $1 "* | *" $1="*) ;; *) false ;; esac; }}
is_given --atf-artifacts || set -- "--atf-artifacts=$here/atf-artifacts" "$@"
{defaults}exec atf repro \\
    {words} "$@"
"""
_README = """\
# A test for a Slurm ticket

With slurm-atf {version} or later installed, run it from any folder:

    sh run.sh
    sh run.sh --bad BUILD --good BUILD

A build is a version such as 24.11, or the prefix of your own. The exit status is 0 if the test
shows the bug on each bad build and passes on each good one, 1 if not, and 3 if that is unclear.

| Path | Holds |
|---|---|
| `suite/` | The test, the files that it uses, and pytest's settings |
| `versions.json` | The versions that were tested, and those of the tools |
| `evidence/` | `report.html`, and each failure's logs and Slurm config |

"""


def check(options: argparse.Namespace) -> None:
    """Refuse now what could not be written after the tests."""
    target: Path | None = options.bundle
    if target is None:
        if options.bundle_add:
            raise UsageError("--bundle-add needs --bundle PATH.")
        return
    if options.bisect:
        raise UsageError("A bundle is for a ticket's verdict. Use --bundle without --bisect.")
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise UsageError(f"{target} exists, and is never overwritten. Give --bundle a new name.")
    if options.atf_artifacts.resolve().is_relative_to(target.resolve()):
        raise UsageError(f"The bundle {target} cannot hold --atf-artifacts. Give it another name.")
    for path in options.bundle_add:
        if not path.exists():
            raise UsageError(f"--bundle-add names {path}, which does not exist.")


def write(series: Series, options: argparse.Namespace) -> str:
    """Returns what to tell the user."""
    target: Path = options.bundle
    if not any(build.tests for build in series.run.builds):
        return f"No test ran, so {target} was not written."
    suite = _Suite(series, options)
    suffix = next((end for end in _ARCHIVES if target.name.lower().endswith(end)), "")
    try:
        with tempfile.TemporaryDirectory(prefix="atf-bundle-") as staging:
            folder = Path(staging, target.name[: len(target.name) - len(suffix)] or "bundle")
            suite.copy_to(folder / "suite")
            _copy_evidence(series, options.atf_artifacts, folder / "evidence")
            _write_script(suite, options, folder / "run.sh")
            _write_notes(series, folder)
            _deliver(folder, target, _ARCHIVES.get(suffix))
    except OSError as error:
        raise EnvironmentFailure(f"Cannot write the bundle {target}: {error}.") from None
    return (
        f"The bundle is {target}. Its `sh run.sh` gives the verdict again. Before you share it, "
        "look through its suite/, which is not redacted."
    )


def _site_in(words: list[str]) -> Path | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--atf-site")
    site = parser.parse_known_args(words)[0].atf_site
    return Path(os.path.abspath(os.path.expanduser(site))) if site else None


class _Suite:
    """The tests that ran, and their files, laid out as they are here."""

    def __init__(self, series: Series, options: argparse.Namespace) -> None:
        selection = self._selection = series.selection
        self._given: list[str] = options.pytest_arguments
        root = self._root = Path(selection.root)
        tests = dict.fromkeys(case.id for build in series.run.builds for case in build.tests)
        self._modules = list(dict.fromkeys(root / test.partition("::")[0] for test in tests))
        self._targets = self._whole_targets() or [f"{root}/{test}" for test in tests]
        if lost := [module for module in self._modules if not module.is_file()]:
            raise UsageError(f"{lost[0]} is outside pytest's rootdir. Give --rootdir to bundle it.")

        checkout = self._checkout = find_suite(self._modules)
        self._site = _site_in(self._given)
        self._files = self._gather([*options.bundle_add, *filter(None, [self._site])])
        # Without its harness, a checkout is known only by the names of its folders.
        anchors = [root, *([checkout.parent.parent] if checkout else [])]
        self._base = Path(os.path.commonpath([*anchors, *(file.parent for file in self._files)]))
        self._refuse_excess()

    def copy_to(self, folder: Path) -> None:
        for file in self._files:
            copy = folder / file.relative_to(self._base)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        if not self._selection.config_file:  # Keeps out the settings of wherever it is unpacked.
            (folder / self._root.relative_to(self._base) / "pytest.ini").write_text("[pytest]\n")

    def arguments(self) -> Iterator[str]:
        """As shell words."""
        yield from map(self._there, self._targets)
        yield f"-c {self._there(self._selection.config_file or f'{self._root}/pytest.ini')}"
        yield f"--rootdir={self._there(str(self._root))}"
        if self._site:
            yield f"--atf-site={self._there(str(self._site))}"
        for before, word in pairwise(["", *self._given]):
            is_local = before in _LOCAL_OPTIONS or word.partition("=")[0] in _LOCAL_OPTIONS
            is_target = word in self._selection.targets and before not in ("-k", "-m")
            if not (is_local or is_target or word == "--"):
                yield shlex.quote(word)

    def environment(self) -> str:
        """Shell lines. A renamed copy of a checkout's suite needs them to import from its lib."""
        if self._checkout is None:
            return ""
        library = self._there(str(self._checkout / "lib"))
        return f'export PYTHONPATH={library}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'

    def _gather(self, additions: list[Path]) -> set[Path]:
        selection, checkout = self._selection, self._checkout
        top = checkout / "tests" if checkout else self._root  # The conftest.py above is upstream's.
        files = sources.needed_by(self._modules, top, [*map(Path, selection.import_path)])
        if checkout:
            files |= sources.of_checkout(checkout)
        for path in additions:
            files.update(sources.files_under(Path(os.path.abspath(path)), private=True))
        return files | ({Path(selection.config_file)} if selection.config_file else set())

    def _whole_targets(self) -> list[str]:
        """The modules, if each was run whole. Ids may depend on the build or the machine."""
        narrowed = {self._root / node.partition("::")[0] for node in self._selection.deselected}
        return [] if narrowed.intersection(self._modules) else list(map(str, self._modules))

    def _there(self, target: str) -> str:
        path, separator, test = target.partition("::")
        inside = Path("suite") / Path(path).relative_to(self._base)
        return '"$here"' + shlex.quote(f"/{inside}{separator}{test}")

    def _refuse_excess(self) -> None:
        size = sum(file.stat().st_size for file in self._files)
        if len(self._files) > MOST_FILES or size > MOST_BYTES:
            raise UsageError(
                f"The tests use {len(self._files):,} files of {size >> 20} MiB, and a bundle takes "
                f"{MOST_FILES:,} files and {MOST_BYTES >> 20} MiB. Move the test to its own folder."
            )


def _write_script(suite: _Suite, options: argparse.Namespace, script: Path) -> None:
    words, values = [], {}
    rest = suite.arguments()
    for word in rest:  # An option takes one value, so a given one has to replace ours.
        flag, is_joined, _ = shlex.split(word)[0].partition("=")
        if flag in _REPLACEABLE:
            values[flag] = word if is_joined else f"{word} {next(rest)}"
        else:
            words.append(word)
    for key in ("bad", "good", "atf_slurm", "atf_cluster", "expect", "repeat"):
        if (value := getattr(options, key)) not in (None, 1, []):
            flag = f"--{key.replace('_', '-')}"
            given = value if isinstance(value, list) else [value]
            values[flag] = shlex.join(f"{flag}={each}" for each in given)
    text = _SCRIPT.format(
        environment=suite.environment(),
        defaults="".join(f'is_given {flag} || set -- {v} "$@"\n' for flag, v in values.items()),
        words=" \\\n    ".join(words),
    )
    script.write_bytes(os.fsencode(text))
    script.chmod(0o755)


def _copy_evidence(series: Series, artifacts: Path, folder: Path) -> None:
    shutil.copytree(artifacts / series.folder, folder / series.folder)
    html.write(series.run, folder)


def _write_notes(series: Series, folder: Path) -> None:
    introduction = _README.format(version=version("slurm-atf"))
    storage.replace_file(folder / "README.md", introduction + renderings.markdown(series.run))
    facts = ("name", "version", "origin", "cluster", "backend", "warp")
    versions = {
        "format": FORMAT,
        "builds": [{fact: getattr(build, fact) for fact in facts} for build in series.run.builds],
        **{package: version(package) for package in ("slurm-atf", "pytest")},
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    storage.replace_file(folder / "versions.json", json.dumps(versions, indent=1) + "\n")


def _deliver(folder: Path, target: Path, archive_format: str | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not archive_format:
        target.mkdir(exist_ok=True)
        if any(target.iterdir()):
            raise FileExistsError("it was filled while the tests ran")
        shutil.copytree(folder, target, dirs_exist_ok=True)
        return
    archive = shutil.make_archive(str(folder), archive_format, folder.parent, folder.name)
    with open(archive, "rb") as source, target.open("xb") as destination:
        shutil.copyfileobj(source, destination)
