"""Small helpers for the text in error messages."""

import reprlib


def brief(text: str) -> str:
    """Quote text for an error message, leaving out the middle if it is long."""
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return shortener.repr(text)
