"""Where Slurm comes from: Debian's builds in a user cache, the installed one, or a prefix."""

from atf._runtimes.cache import cache_dir
from atf._runtimes.catalog import resolve, tool
from atf._runtimes.model import Runtime, Tool

__all__ = ["Runtime", "Tool", "cache_dir", "resolve", "tool"]
