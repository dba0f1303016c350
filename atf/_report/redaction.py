"""Taking passwords, keys and tokens out of text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

REDACTED = "[redacted]"

#: How the name of a secret ends.
_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<=\w)(?<!by)(?<!com)(?<!\bx)pass|_pwd|secret|token"
    r"|(?<!auth[/_])jwt|_credentials?|(?-i:_KEY)"
    r"|(?:api|access|secret|private|auth|munge|jwt|signing|encryption|ssh)[_-]?key)"
)
_QUOTED = r"""(?P<quote>\\?["'])(?P<value>(?:\\(?!(?P=quote)).|[^\\\n]){1,4096}?)(?P=quote)"""
#: Leaves out the quotes and brackets that close around it.
_WORD = r"""(?P<value>(?!\\?["'])\S*[^\s"'),;\]}\\])"""
_VALUES = (_QUOTED, _WORD)

_CUE = r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|jwt|credentials?|key)"
#: Prose looks like this too, as in ``invalid token: expired``. A call is code, and stays.
_LIKELY = rf"""{_NAME}(?:["']?:[ \t]*|[ \t]+=[ \t]*)(?![\w.]+\(|[:=/]){_WORD}"""

#: The ways to write a secret. They are slow to search for, so each is listed under a cue that a
#: line in lower case must have first.
_FORMS = {
    # A bare "pass" may also be a count of tests.
    rf"{_CUE}=": [rf"(?:{_NAME}|\bpass(?!=\d{{1,4}}\b))=(?!=){value}" for value in _VALUES],
    rf"{_CUE}\W{{1,40}}[\"']": [
        rf"""{_NAME}(?:\\?["']\]?)?[ \t]*[:=][ \t]*{_QUOTED}""",
        rf"""\(["']\w*{_NAME}["'],\s*{_QUOTED}""",
        rf"""["']--(?:[\w-]{{0,40}}{_NAME}|pass)["'],\s*{_QUOTED}""",
        rf"password ?\(\s*{_QUOTED}",
    ],
    rf"{_CUE} +[^ -]": [
        rf"(?<!\S)--(?:[\w-]{{0,40}}{_NAME}|pass) +(?!-){value}" for value in _VALUES
    ],
    " -p": [
        rf"\b(?:(?:mysql|mariadb)[^\n|;&]{{0,400}}? (?-i:-p)|sshpass +-p *){value}"
        for value in _VALUES
    ],
    "[\"']-p": [
        r"""\b(?:mysql|mariadb)[^\n\]]{0,400}?["'](?-i:-p)(?P<value>[^\s"']+)["']""",
        rf"""\bsshpass["'],\s*["']-p["'],\s*{_QUOTED}""",
    ],
    " --?u": [rf"\bcurl [^\n|;&]{{0,400}}?(?:-u|--user)[= ][^\s:]{{1,200}}:{_WORD}"],
    "identified": [rf"identified by\s*{_QUOTED}"],
    "://": [
        r"://[^\s/:]{0,200}:(?P<value>[^\s/]{1,200}|(?!\d{1,5}/)[\w+/=]{1,200})@",
        r"://(?P<value>[\w-]{32,200})@",
    ],
    "bearer |authorization": [
        r"(?:bearer|authorization\W{1,8}(?:basic|token)) +(?P<value>[\w.~+/=-]{8,})",
        r"""authorization\W{0,3}[:=] *["']?(?:[a-z]+ +)?(?P<value>\w[\w.~+/=-]{15,})""",
    ],
    "key[=:]": [r"\bkey(?:=|: )(?P<value>[a-z0-9+][\w+/=-]{19,})"],
    # Whole or shortened, and also straight after a letter, such as that of an escaped line break.
    "eyj": [
        r"(?<![\w-])(?P<value>(?-i:eyJ)[\w-]{5,}(?:\.+[\w-]+)+)",
        r"(?P<value>(?-i:eyJ[\w-]{5,200}\.eyJ)[\w-]*(?:\.+[\w-]+)*)",
    ],
    "munge:": [r"(?-i:MUNGE):(?P<value>[a-z0-9+/=.]{20,})"],
    rf"{_CUE}(?:[\"']?:|[ \t]+=)": [_LIKELY],
}
_PATTERNS = {
    re.compile(cue): [re.compile(form, re.IGNORECASE) for form in forms]
    for cue, forms in _FORMS.items()
}
#: Quicker still, and most lines have none of these.
_ANY_CUE = re.compile(
    "pass|pwd|secret|token|jwt|credential|key|-p| --?u|identified|://|bearer|authoriz|eyj|munge:"
)
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----).*?(?=-----END |\Z)", re.DOTALL
)
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_KEY_FILE = re.compile(r"\.(?:key|pem|jwks|keytab)\b|jwks\.json|\bid_(?:rsa|ecdsa|ed25519)\b")
#: A run of Base64 or hexadecimal digits, and not a word or a path.
_ENCODED = re.compile(r"(?<![\w+/.-])(?=[A-Za-z+/]*\d)[A-Za-z0-9+/]{16,}={0,2}(?![\w+/.=-])")
#: Stand-ins for a value, and the paths that AccountingStoragePass and jwt_key take.
_NO_SECRET = re.compile(
    r"\(null\)?|None|True|False|\{\w+\}?|\$\{?[A-Z_]+\}?|\$\(.*|\[redacted.*"
    r"|/(?:etc|var|run|usr|opt|tmp|home)/\S*|/\S+\.(?:key|pem|jwks|json)(?:,\S*)?"
)
#: A test site's passwords are often such words. Hiding them everywhere would ruin the logs.
_COMMON = re.compile(r"slurm(dbd)?|munge|mysql|mariadb|admin|password|secret|token|default")
_SHORTEST, _DISTINCT = 5, 8
_MOST_REMEMBERED = 200
#: pytest leaves out the middle of a long value. It also skips a long start that two have in common.
_ELLIPSIS = re.compile(r"(\.{3,})")
_SHORTEST_PIECE, _LONG, _END_OF_LONG = 4, 42, 16


class Redactor:
    """Hides what is named as a secret, and any other mention of a value that it has seen so."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}

    def learn(self, texts: Iterable[str]) -> None:
        for text in texts:
            lines = dict.fromkeys(text.split("\n"))
            self.remember(secret for line in lines for secret in _secrets_in(line))

    def learn_output(self, command: str, output: str) -> None:
        """What a command has printed of a key file may be printed again, or be asserted on."""
        if names_key_file(command):
            self.remember(_ENCODED.findall(output))

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        self.remember(value for name, value in variables.items() if _SECRET_NAME.search(name))

    def remember(self, values: Iterable[str]) -> None:
        for value in values:
            trivial = len(value) < (_DISTINCT if value.isdigit() else _SHORTEST)
            if not (trivial or _COMMON.fullmatch(value.lower()) or _NO_SECRET.fullmatch(value)):
                self._known[value] = None
            if len(self._known) > _MOST_REMEMBERED:  # The first came from the config: keep them.
                del self._known[list(self._known)[_MOST_REMEMBERED // 2]]

    def __call__(self, text: str) -> str:
        """The text without secrets, and with as many lines as it had."""
        text = _PRIVATE_KEY.sub(lambda key: key[1] + REDACTED + "\n" * key[0].count("\n"), text)
        spellings = {each for value in self._known for each in (value, repr(value)[1:-1])}
        ends = {value[-_END_OF_LONG:] for value in spellings if len(value) > _LONG}
        for value in sorted(spellings | ends, key=lambda value: (-len(value), value)):
            if value in text:
                edge = r"(?<!\w){}(?!\w)" if len(value) < _DISTINCT else "{}"
                hidden = REDACTED + "\n" * value.count("\n")
                text = re.sub(edge.format(re.escape(value)), hidden, text)
        lines = text.split("\n")
        hidden_lines = {line: _hide_pieces(_hide(line), spellings) for line in set(lines)}
        return "\n".join(hidden_lines[line] for line in lines)


def redact(text: str, variables: Mapping[str, str] | None = None) -> str:
    """For text that stands alone, but may quote these environment variables."""
    redactor = Redactor()
    redactor.learn_variables(variables or {})
    redactor.learn([text])
    return redactor(text)


def names_key_file(text: str) -> bool:
    """Whether a path or a command names a file whose bare content is a secret."""
    return bool(_KEY_FILE.search(text))


def _patterns_for(line: str) -> list[re.Pattern[str]]:
    if not _ANY_CUE.search(lower := line.lower()):
        return []
    return [each for cue, patterns in _PATTERNS.items() if cue.search(lower) for each in patterns]


def _secrets_in(line: str) -> Iterator[str]:
    for pattern in _patterns_for(line):
        for match in pattern.finditer(line):
            if pattern.pattern != _LIKELY or re.search(r"\d", match["value"]):
                yield match["value"]


def _hide(line: str) -> str:
    def without_value(match: re.Match[str]) -> str:
        if _NO_SECRET.fullmatch(match["value"]):
            return match[0]
        start, end = (position - match.start() for position in match.span("value"))
        return match[0][:start] + REDACTED + match[0][end:]

    for pattern in _patterns_for(line):
        line = pattern.sub(without_value, line)
    return line


def _hide_pieces(line: str, secrets: Iterable[str]) -> str:
    """The start of a secret before an ellipsis, and its end after one."""
    if "..." not in line:
        return line
    secrets = [s for s in secrets if s[:_SHORTEST_PIECE] in line or s[-_SHORTEST_PIECE:] in line]
    parts = _ELLIPSIS.split(line)
    for gap in range(1, len(parts), 2):
        before, after = parts[gap - 1], parts[gap + 1]
        if length := max((_overlap(before, secret) for secret in secrets), default=0):
            parts[gap - 1] = before[:-length] + REDACTED
        if length := max((_overlap(secret, after) for secret in secrets), default=0):
            parts[gap + 1] = REDACTED + after[length:]
    return "".join(parts)


def _overlap(first: str, second: str) -> int:
    """How many characters both end the first and begin the second. A few are chance."""
    lengths = range(min(len(first), len(second)), _SHORTEST_PIECE - 1, -1)
    return next((length for length in lengths if first.endswith(second[:length])), 0)
