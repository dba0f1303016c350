"""Unit tests in C that are written with libcheck."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from atf._compat import state, workdir
from atf._compat.commands import execute
from atf._compat.compiling import Trees, require_library
from atf._compat.outcomes import flat
from atf._errors import SlurmError, UsageError
from atf._hosts.base import StrPath

_LIBRARIES = "-lcheck -lm -lsubunit"


@flat
def run_check_test(source_file: StrPath, build_args: str = "") -> dict[str, Any]:
    """Build and run a libcheck program from the suite's ``check`` folder.

    Gives the ``suite`` element of its report. ``["test"]`` is one dict, or a list of them, with
    ``@result``, ``id`` and ``message``. It is for the caller to judge the cases.
    """
    current = state.current()
    source = Path(current.properties["testsuite_check_dir"], source_file)
    if not source.is_file():
        raise UsageError(f"There is no libcheck source {source}.")
    require_library("check.h", _LIBRARIES, "check and libsubunit-dev (check-devel on RHEL)")
    program = workdir.locate(source.stem)
    report = program.with_name(f"{program.name}.xml")
    data = shlex.quote(f"-I{current.properties['testsuite_data_dir']}")
    extra = f"{data} {_LIBRARIES} {build_args}"
    Trees.of().compile(source, program, extra, {"fatal": True}, full=True)
    host = current.engine.backend.login
    host.remove(report)
    variables = (f"srcdir={source.parent}", f"CK_XML_LOG_FILE_NAME={report}")
    result = execute(["env", *variables, "stdbuf", "-oL", str(program)], quiet=True)
    print(result.stdout + result.stderr)
    try:
        suite: dict[str, Any] = _as_data(ElementTree.fromstring(host.read(report)))["suite"]
    except (FileNotFoundError, ElementTree.ParseError, KeyError, TypeError):
        raise SlurmError(f"{source.name} left no complete report. {result}") from None
    return suite


def _as_data(element: ElementTree.Element) -> Any:
    """An element in the shape that xmltodict gives."""
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag.rpartition("}")[2], []).append(_as_data(child))
    data: dict[str, Any] = {f"@{name}": value for name, value in element.items()}
    data |= {tag: found[0] if len(found) == 1 else found for tag, found in children.items()}
    text = (element.text or "").strip() or None
    return data | {"#text": text} if data and text else data or text
