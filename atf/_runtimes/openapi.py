"""Generating a Python client from an OpenAPI document, once for each document."""

from __future__ import annotations

import io
import os
import re
import shutil
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from atf._errors import SlurmError, Unavailable
from atf._hosts.base import Result
from atf._hosts.local import LocalHost
from atf._runtimes import derived

PACKAGE = "openapi_client"
#: The generator's templates reach into these, which Java 16 closed.
JAVA_OPTIONS = " ".join(f"--add-opens=java.base/java.{p}=ALL-UNNAMED" for p in ("util", "lang"))

_PROGRAM = "openapi-generator-cli"
_ARGUMENTS = (
    "--generator-name=python-pydantic-v1",
    "--strict-spec=true",
    "--global-property=apiDocs=false,apiTests=false,modelDocs=false,modelTests=false",
)
#: Real seconds.
_TIMEOUT = 900
_PYDANTIC = re.compile(rb"^from pydantic\b", re.MULTILINE)


def client_archive(document: str, version: str) -> bytes:
    """The client's package as a gzipped archive."""
    name = derived.name_for(PACKAGE, document, version, *_ARGUMENTS)
    if not (archive := derived.load(name)):
        archive = _generate(document, version)
        derived.store(name, archive)
    return archive


def require_version(version: str) -> None:
    """Raise ``Unavailable`` unless just that version of the generator runs."""
    result = _run(version, "version")
    if version not in result.stdout.split():
        said = (result.stdout.strip() or result.stderr.strip()).rpartition("\n")[2]
        raise Unavailable(
            f"Needs {_PROGRAM} {version} and Java, but `{_PROGRAM} version` says: {said}"
        )


def _generate(document: str, version: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="atf-openapi-") as folder:
        source, package = Path(folder, "openapi.json"), Path(folder, PACKAGE)
        source.write_text(document, encoding="utf-8")
        result = _run(version, "generate", "-i", str(source), "-o", folder, *_ARGUMENTS)
        # PyPI's launcher exits 0 whatever the generator did.
        if not (result.ok and (package / "rest.py").is_file()):
            raise SlurmError(f"No client can be generated from slurmrestd's document. {result}")
        for module in package.rglob("*.py"):  # This name also works where pydantic 2 is installed.
            module.write_bytes(_PYDANTIC.sub(b"from pydantic.v1", module.read_bytes()))
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
            archive.add(package, PACKAGE)
        return buffer.getvalue()


def _run(version: str, *arguments: str) -> Result:
    # pip puts it beside pytest, in a virtual environment that may not be activated.
    places = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    if not (program := shutil.which(_PROGRAM, path=places)):
        raise Unavailable(f"Needs {_PROGRAM} {version}. Install Java and `slurm-atf[rest]`.")
    variables = {
        "OPENAPI_GENERATOR_VERSION": version,
        # PyPI's launcher passes JAVA_OPTS as a single word. Java splits this variable itself.
        "JAVA_OPTS": "",
        "JDK_JAVA_OPTIONS": f"{JAVA_OPTIONS} -XX:TieredStopAtLevel=1",
    }
    return LocalHost().run([program, *arguments], env=variables, timeout=_TIMEOUT)
