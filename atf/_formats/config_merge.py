"""Carrying one edit of a config file over to another version of that file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

from atf._errors import FormatError
from atf._formats import config_syntax as syntax
from atf._formats import hostlist
from atf._formats.config import ConfigDraft
from atf._formats.config_keys import RECORDS

#: Lines, words or list items in their order, by what they are about and their number among such.
_Pieces = dict[tuple[str, int], str]


def replay(before: bytes, after: bytes, onto: bytes) -> bytes:
    """Change ``onto`` as ``before`` was changed into ``after``.

    The two may differ in other lines, in other fields of a line and in other items of a list.
    Where both changed the same value, ``after`` wins.
    """
    if onto in (before, after):
        return after
    if before == after:
        return onto
    old, new, own = _lines(before, after, onto)
    lines = _merge(old, new, own, _merge_line)
    merged = "".join(lines).encode(errors="surrogateescape")
    return merged if _nodes(merged) is not None else _replay_nodes(before, after, onto) or merged


def take_out(
    original: bytes | None, ours: bytes | None, current: bytes | None, *, is_conf: bool
) -> tuple[bytes | None, bool]:
    """The current file less our change, and whether someone else's edit conflicts with that.

    In a conflict their value stays. ``None`` stands for no file.
    """
    if current in (ours, original):
        return original, False
    if ours == original:
        return current, False
    if original is None or ours is None or current is None:
        return current, True
    was, left, now = _lines(original, ours, current)
    added = left.keys() - was.keys()
    lost, theirs = added - now.keys(), now.keys() - left.keys() - was.keys()
    if not is_conf and lost and lost != added:  # Half of one script and half of another is neither.
        return current, True
    undone, kept = replay(ours, original, current), replay(ours, current, original)
    if _is_sound(current) and not _is_sound(kept):  # Their edit builds on ours.
        return current, True
    rewritten = {_subject(left[key]) for key in lost} & {_subject(now[key]) for key in theirs}
    if rewritten or _gist(undone) != _gist(kept):
        return kept, True
    last = original.rpartition(b"\n")[2]  # If it had no line break, it gets none.
    is_open_ended = last and ours[-1:] == current[-1:] and undone.rstrip(b"\r\n").endswith(last)
    return undone.rstrip(b"\r\n") if is_open_ended else undone, False


def _gist(data: bytes) -> list[list[bytes]]:
    return sorted(sorted(re.split(rb"[\s,=#]+", line.strip())) for line in data.splitlines())


def _is_sound(data: bytes) -> bool:
    """Whether it can be read, and defines each node that its partitions name."""
    try:
        config = _load(data)
        known = {"ALL", *config.nodes(), *(name for name, _ in config.records("NodeSet"))}
        lists = (fields.get("nodes", "") for fields in config.partitions().values())
        return all(known.issuperset(hostlist.expand(text)) for text in lists)
    except FormatError:
        return False


def _merge(
    before: _Pieces, after: _Pieces, onto: _Pieces, refine: Callable[[str, str, str], str]
) -> list[str]:
    """``refine`` merges a piece that both sides changed. One that ``onto`` lacks is empty."""
    result = {key: text for key, text in onto.items() if key in after or key not in before}
    followers: dict[tuple[str, int] | None, list[str]] = {}
    previous = None
    for key, text in after.items():
        if text != before.get(key):
            contested = key in before and onto.get(key) != before[key]
            new = refine(before[key], text, onto.get(key, "")) if contested else text
            if key in result:
                result[key] = new
            else:
                followers.setdefault(previous, []).append(new)
        if key in result:
            previous = key
    pieces = followers.get(None, [])
    for key, text in result.items():
        pieces += [text, *followers.get(key, ())]
    return pieces


def _merge_line(before: str, after: str, onto: str) -> str:
    for line in (before, after):
        remark = onto.removeprefix(line.rstrip("\r\n"))
        if remark != onto and remark.lstrip().startswith("#"):
            return after.rstrip("\r\n") + remark
    try:
        old, new, own = (_keyed(_words(line), _name) for line in (before, after, onto))
    except FormatError:
        return after
    if not own and len(new) > 1:  # Some fields of a record are of no use without the others.
        return after
    words = sorted(_merge(old, new, own, _merge_word), key=lambda word: word.startswith("#"))
    if words == list(new.values()):
        return after
    return " ".join(words) + after[len(after.rstrip("\r\n")) :]


def _merge_word(before: str, after: str, onto: str) -> str:
    if '"' in before + after + onto:
        return after
    values = (word.partition("=")[2] for word in (before, after, onto))
    old, new, own = (_keyed(syntax.list_items(value), _name) for value in values)
    if old.keys().isdisjoint(new):  # The value was replaced, and need not be a list.
        return after
    items = _merge(old, new, own, lambda _before, item, _onto: item)
    return f"{after.partition('=')[0]}={','.join(items)}" if items else after


def _replay_nodes(before: bytes, after: bytes, onto: bytes) -> bytes | None:
    """Merge node by node, for when the two sides have split a range of nodes differently."""
    old, new, own = _nodes(before), _nodes(after), _nodes(onto)
    if old is None or new is None or own is None:
        return None
    rest = replay(_without_nodes(before), _without_nodes(after), onto)
    config = _load(rest)
    if removed := [name for name in own if name in old and name not in new]:
        config.remove_node(removed)
    for name, fields in new.items():
        was = old.get(name, {})
        changes = {key: fields.get(key) for key in was | fields if fields.get(key) != was.get(key)}
        if changes and name in own:
            config.set_node(name, **changes)
        elif name not in old and name not in own:
            config.add_node(name, **fields)
    return next(iter(config.changes().values()), rest)


def _lines(*versions: bytes) -> list[_Pieces]:
    """Among several lines on one subject, such as Prolog, only its text tells a line apart."""
    split, repeated = [], set[str]()
    for data in versions:
        lines = syntax.split_lines(data.decode(errors="surrogateescape"))
        newline = "\r\n" if b"\r\n" in data else "\n"
        split.append([*lines[:-1], *(syntax.terminated(last, newline) for last in lines[-1:])])
        repeated.update(name for name, count in Counter(map(_subject, lines)).items() if count > 1)

    def identity(line: str) -> str:
        return line.strip() if (subject := _subject(line)) in repeated else subject

    return [_keyed(lines, identity) for lines in split]


def _keyed(pieces: Iterable[str], subject: Callable[[str], str]) -> _Pieces:
    counts: Counter[str] = Counter()
    keyed = {}
    for piece in pieces:
        name = subject(piece)
        counts[name] += 1
        keyed[name, counts[name]] = piece
    return keyed


def _subject(line: str) -> str:
    key, value = syntax.opening(line)[0], syntax.first_value(line)
    if value is None:
        return line.strip()
    return f"{key}={value}" if key in RECORDS else key


def _words(line: str) -> list[str]:
    pairs = [syntax.format_line([pair]) for pair in syntax.pairs(line)] if line else []
    return pairs + syntax.comments(line)


def _name(word: str) -> str:
    return word.partition("=")[0].lower()


def _without_nodes(data: bytes) -> bytes:
    lines = syntax.split_lines(data.decode(errors="surrogateescape"))
    kept = (line for line in lines if syntax.opening(line)[0] != "nodename")
    return "".join(kept).encode(errors="surrogateescape")


def _load(data: bytes) -> ConfigDraft:
    """The file on its own, as if all that it includes were empty."""
    return ConfigDraft("/merged", lambda path: data if path == "/merged" else b"")


def _nodes(data: bytes) -> dict[str, dict[str, str]] | None:
    try:
        return _load(data).nodes()
    except FormatError:
        return None
