"""Where the plugin leaves the flat functions their context, so that neither imports the other."""

from collections.abc import Callable
from typing import Any

#: Each gives the ``Context`` of a running pytest, innermost last. Empty outside pytest.
PROVIDERS: list[Callable[[], Any]] = []
