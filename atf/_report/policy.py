"""A gate's policy: what must run, and which failures and skips are accepted."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path

from atf._backends.settings import document
from atf._backends.settings.document import Value
from atf._errors import FormatError
from atf._formats.version import Version
from atf._report.record import Tone

FORMAT = 1
MOST_RERUNS = 10

_KEYS = ("required", "known_failures", "allowed_skips", "baseline", "reruns", "flaky")
_FLAKY: dict[str, Tone] = {"pass": "good", "inconclusive": "doubtful", "fail": "bad"}


@dataclass(frozen=True)
class Rule:
    """One entry of a policy's lists."""

    #: Whole parts of a test's id, with ``*`` and ``?`` as wildcards.
    test: str
    #: Such as ``>=24.11,<26.05.6``. ``None`` is every Slurm.
    versions: str | None = None
    #: A known failure's symptom, or an allowed skip's reason. ``None`` is any.
    text: re.Pattern[str] | None = None
    ticket: str = ""
    #: Its ``file:line``.
    place: str = ""

    def names(self, test: str) -> bool:
        longest_piece, expression = _compiled(self.test)
        return longest_piece in test and any(map(expression.match, _names_of(test)))

    def holds_on(self, version: str) -> bool:
        return self.versions is None or Version.parse(version).satisfies(self.versions)

    def accepts(self, text: str) -> bool:
        return self.text is None or bool(self.text.search(text))


@dataclass(frozen=True)
class Policy:
    required: tuple[Rule, ...] = ()
    known_failures: tuple[Rule, ...] = ()
    #: ``None`` tolerates every skip that loses nothing, as when there is no policy file.
    allowed_skips: tuple[Rule, ...] | None = None
    baseline: Path | None = None
    reruns: int = 0
    #: What a test that passed only on a rerun means for the verdict.
    flaky: Tone = "good"
    file: Path | None = field(default=None, compare=False)


def load(file: Path) -> Policy:
    """Raises ``UsageError``, with the line, for any mistake in the file."""
    fields = document.read_versioned(file, FORMAT, _KEYS)
    baseline, reruns, flaky = map(fields.get, ("baseline", "reruns", "flaky"))
    return Policy(
        required=_rules(fields.get("required")),
        known_failures=_rules(fields.get("known_failures"), "ticket", "symptom"),
        allowed_skips=_rules(fields.get("allowed_skips"), "reason"),
        baseline=file.parent / os.path.expanduser(baseline.text("a path")) if baseline else None,
        reruns=reruns.number(0, MOST_RERUNS) if reruns else 0,
        flaky=_FLAKY[flaky.choice(_FLAKY)] if flaky else "good",
        file=file,
    )


def naming(rules: Iterable[Rule], test: str) -> list[Rule]:
    return [rule for rule in rules if rule.names(test)]


def _rules(value: Value | None, *own_keys: str) -> tuple[Rule, ...]:
    if value is None or value.is_null:  # As when every entry is commented out.
        return ()
    return tuple(_rule(item, own_keys) for item in value.items())


def _rule(item: Value, own_keys: tuple[str, ...]) -> Rule:
    fields = item.fields(("test", "versions", *own_keys)) if item.is_mapping else {"test": item}
    for key in ("test", "ticket"):
        if key in ("test", *own_keys) and key not in fields:
            raise item.error(f"{item.name} needs a `{key}:`.")
    pattern = fields.get("symptom") or fields.get("reason")
    return Rule(
        fields["test"].text("a test's id, or a part of one").strip().removeprefix("./").rstrip("/"),
        _versions(fields["versions"]) if "versions" in fields else None,
        _expression(pattern) if pattern else None,
        fields["ticket"].text().strip() if "ticket" in fields else "",
        item.place,
    )


def _versions(value: Value) -> str:
    text = value.text('a range such as ">=24.11,<26.05.6"').strip()
    try:
        Version(0, 0).satisfies(text)
    except FormatError as error:
        raise value.error(str(error)) from None
    return text


def _expression(value: Value) -> re.Pattern[str]:
    try:
        return re.compile(value.text("a regular expression").strip())
    except (re.error, OverflowError, RecursionError) as error:
        raise value.error(f"This is not a regular expression: {error}.") from None


@cache
def _names_of(test: str) -> frozenset[str]:
    """Each run of whole parts of an id: folders, module, class, function and parameters."""
    path, separator, inside = test.partition("::")
    plain = path + separator + inside.partition("[")[0]
    gaps = list(re.finditer("/|::", plain))
    starts = [0, *(gap.end() for gap in gaps)]
    ends = [*(gap.start() for gap in gaps), len(plain), len(test)]
    return frozenset(test[start:end] for start, end in product(starts, ends) if start < end)


@cache
def _compiled(name: str) -> tuple[str, re.Pattern[str]]:
    """Text that rules out most ids at once, and the whole pattern, with brackets as plain text."""
    longest_piece = max(re.split("[*?]", name), key=len)
    return longest_piece, re.compile(fnmatch.translate(name.replace("[", "[[]")))
