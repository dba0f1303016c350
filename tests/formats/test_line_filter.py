"""The filter may let too many lines through, but never too few."""

import random
import re
import subprocess

import pytest

from atf._formats.line_filter import line_filter

ATOMS = [*"abkS1 =]}-", "é", *map(re.escape, ".[(*+?{|^$\\"), ".", r"\d", r"\b", "[ab]", "^", "$"]
FORMS = [
    "{}{}",
    "{}{}",
    "({}|{})",
    "(?:{})?{}",
    "(?:{})+{}",
    "(?i:{}){}",
    "(?!{}){}",
    "({}){{2}}{}",
]
LETTERS = "aAbBkK\u212asS\u017f1 =]}-é.[(*+?{|^$\\"


def pattern(chance, depth):
    if not depth:
        return chance.choice(ATOMS)
    return chance.choice(FORMS).format(*(pattern(chance, chance.randrange(depth)) for _ in "12"))


def test_grep_finds_every_line_that_python_does(tmp_path):
    chance, file, matched = random.Random(1), tmp_path / "log", 0
    lines = ["".join(chance.choices(LETTERS, k=chance.randrange(12))) for _ in range(1500)]
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    for _ in range(200):
        regex = re.compile(pattern(chance, 3), chance.choice([0, re.IGNORECASE]))
        if wide := line_filter(regex):
            command = ["grep", "-aEe", wide, file]
            grep = subprocess.run(command, capture_output=True, env={}, check=False)
            wanted = set(filter(regex.search, lines))
            assert not grep.stderr and wanted <= set(grep.stdout.decode().split("\n")), regex
            matched += bool(wanted)
    assert matched > 50


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"JobId=(\d+) done", "JobId=.* done"),
        (r"^(error|fatal): a\.b", r"(error|fatal).*: a\.b"),
        (r"(?i)no", "[nN][oO]"),
        (r"\d+|x", None),
    ],
)
def test_what_is_kept(text, expected):
    assert line_filter(re.compile(text)) == expected
