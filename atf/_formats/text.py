"""Small helpers for the text in error messages and reports."""

import re
import reprlib

#: What terminals obey, what XML cannot hold, and marks that would reverse the text around them.
_INVISIBLE = r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def brief(text: str) -> str:
    """Quote text for an error message, leaving out the middle if it is long."""
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return shortener.repr(text)


def visible(text: str) -> str:
    """Spell out control characters, other than tabs and line feeds."""
    return re.sub(_INVISIBLE, lambda found: ascii(found[0])[1:-1], text)


def span(seconds: float) -> str:
    """Such as ``0.25 s``, ``42 s``, ``3 min 5 s`` or ``2 h 10 min``."""
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
