"""What a verdict's command and its pytest tell each other about the choice of tests."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from atf._report import storage


@dataclass
class Selection:
    #: Given to pytest: the ids to which a rerun is limited.
    only: list[str] = field(default_factory=list)
    #: The rest is pytest's answer. Ids are relative to this folder.
    root: str = ""
    config_file: str | None = None
    #: The arguments that were paths or ids of tests.
    targets: list[str] = field(default_factory=list)
    #: The ini key ``pythonpath``.
    import_path: list[str] = field(default_factory=list)
    #: Tests, classes, modules and folders that were found but not chosen.
    deselected: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, file: Path) -> Selection:
        return storage.load(file, cls, "a selection of tests")
