"""Small helpers for the text in error messages."""

import reprlib


def brief(text: str) -> str:
    """Quote text for an error message, leaving out the middle if it is long."""
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return shortener.repr(text)


def span(seconds: float) -> str:
    """Such as ``0.25 s``, ``42 s``, ``3 min 5 s`` or ``2 h 10 min``."""
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
