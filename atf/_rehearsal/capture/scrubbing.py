"""Taking the secrets out of a site's files, and leaving them fit to run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from atf._formats import config_syntax as syntax
from atf._formats.config_document import Document, Line
from atf._report.redaction import REDACTED, Redactor, redact

_SECRET_KEY = re.compile(r".*(pass|password|secret|token)", re.IGNORECASE)
#: The other keys whose value may have a secret in it. A licence may well be called ``token``.
_FREE_KEY = re.compile(
    r".*(loc|host|info|params|parameters|options|args|tags|prog|program|script)|runtime.*|reason",
    re.IGNORECASE,
)
#: What a site's scripts have, beyond the forms that a test's output does.
_FORMS = [
    re.compile(form)
    for form in (
        r"""\b(?:ipmi[\w-]+|racadm|ldap\w+|redis-cli)\b.*? -[Ppwa] *["']?([^\s"'$-][^\s"']*)""",
        r"\b((?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|hf_|hvs\.|AKIA|ASIA)[\w-]{12,})",
        r"""https?://[^\s/"']+/(?:[^\s"']*?/)?(?:\w*hooks?\w*|services|bot\w*)[/:]([^\s"'$]+)""",
        r"""\b(?:login\(|auth *= *\(|BasicAuth\()[^,()]+, *["']([^"']+)""",
        r"""[?&](?:key|sig|auth|code|p|pw)=([^\s"'$&]+)""",
        r"(?<![A-Za-z0-9])((?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9+]{20,}=*)",
        r"""(?i)\b\w*(?:pw|pwd|auth|key|cred)\w* *= *["']?"""
        r"""((?=[^\s"']*\d)(?=[^\s"']*[a-z])[\w!@#%^*+=-]{8,})["']?\s*$""",
    )
]
_OPEN_STRING = re.compile(
    r"""(?:[^"'\[-]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\[(?!=*\[)|-(?!-))*"""
)


class Scrubber:
    """``learn`` all files first, as one may repeat what another names as a secret."""

    def __init__(self) -> None:
        self._redactor = Redactor()

    def learn(self, path: str, content: bytes, *, is_config: bool) -> None:
        if is_config:
            lines = (line for line in Document(path, content).lines if line.parses())
            self._redactor.remember(v for x in lines for k, v in x.pairs() if _is_secret(k, v))
        else:
            for line in _text(content).split("\n"):
                self._redactor.remember(_hidden(line, _script_line(path, line, redact)))

    def config(self, path: str, content: bytes) -> bytes:
        """For a file in slurm.conf's grammar."""
        document = Document(path, content)
        for line in document.lines:
            line.raw = self._statement(line)
        return document.to_bytes()

    def script(self, path: str, content: bytes) -> bytes:
        text = _text(content)
        lines = zip(text.split("\n"), self._redactor(text).split("\n"), strict=True)
        is_in_key, clean = False, []
        for line, hidden in lines:
            is_in_key |= "PRIVATE KEY" in line and "-----BEGIN" in line
            clean.append(hidden if is_in_key else _script_line(path, line, self._redactor))
            is_in_key &= "-----END" not in line
        return "\n".join(clean).encode(errors="surrogateescape")

    def prose(self, text: str) -> str:
        return _further(self._redactor(text))

    def _statement(self, line: Line) -> str:
        if not line.key or not line.parses():
            return line.raw if line.key == "include" else self.prose(line.raw)
        raw = line.raw
        for position, (key, value) in enumerate(line.pairs()):
            if _is_secret(key, value):
                raw = syntax.with_value(raw, position, REDACTED)
            elif _FREE_KEY.fullmatch(key):
                hidden = _keeping(value, _further(redact(value)), lambda _, v: v.startswith("/"))
                raw = raw if hidden == value else syntax.with_value(raw, position, hidden)
        for comment in syntax.comments(raw):
            raw = raw.replace(comment, self.prose(comment))
        return raw


def _is_secret(key: str, value: str) -> bool:
    is_socket = key.lower() == "accountingstoragepass" and value.startswith("/")
    return bool(_SECRET_KEY.fullmatch(key)) and not is_socket


def _script_line(path: str, line: str, hide: Callable[[str], str]) -> str:
    def is_code(before: str, value: str) -> bool:
        if path.endswith(".lua"):  # Only a string or a comment can hold a secret.
            return bool(_OPEN_STRING.fullmatch(before)) and not value.startswith("[")
        is_expression = path.endswith(".py") and re.match(r"[\w.]+[\[(]", value)
        return bool(is_expression or (re.match(r"\$[\w{(@]|`", value) and before[-1:] != "'"))

    return _keeping(line, _further(hide(line)), is_code)


def _further(text: str) -> str:
    def hide(found: re.Match[str]) -> str:
        start, end = (position - found.start() for position in found.span(1))
        return found[0][:start] + REDACTED + found[0][end:]

    for form in _FORMS:
        text = form.sub(hide, text)
    return text


def _keeping(text: str, hidden: str, is_harmless: Callable[[str, str], bool]) -> str:
    """``hidden``, with those values back that are harmless, given what comes before them."""
    if not (found := _match(text, hidden)):
        return hidden
    for group in range(len(found.groups()), 0, -1):
        start, end = found.span(group)
        if not is_harmless(text[:start], found[group]):
            text = text[:start] + REDACTED + text[end:]
    return text


def _hidden(text: str, hidden: str) -> Iterable[str]:
    found = _match(text, hidden)
    return found.groups() if found else ()


def _match(text: str, hidden: str) -> re.Match[str] | None:
    if text == hidden:
        return None
    return re.fullmatch("(.+?)".join(map(re.escape, hidden.split(REDACTED))), text, re.DOTALL)


def _text(content: bytes) -> str:
    return content.decode(errors="surrogateescape")
