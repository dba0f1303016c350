"""The client that is generated from slurmrestd's OpenAPI document, and comparing documents."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atf._cluster.features.rest.server import TOKEN_HEADER
from atf._compat import context, state
from atf._compat.outcomes import flat
from atf._compat.rest import request_slurmrestd
from atf._errors import EnvironmentFailure, SlurmError, Unavailable, UsageError
from atf._hosts.local import LocalHost

if TYPE_CHECKING:
    import jsonpatch

_PACKAGE = "openapi_client"
#: What the client imports.
_LIBRARIES = ("pydantic.v1", "dateutil", "aenum", "urllib3")
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_MOST_DIFFERENCES = 50


@flat
def require_openapi_generator(version: str = "7.3.0") -> None:
    """Generate a client for the running slurmrestd, which ``import openapi_client`` then gives.

    Skips without that version of openapi-generator-cli. The document goes to
    ``properties["openapi_spec"]``, and the client's settings to ``properties["openapi_config"]``.
    """
    from atf._runtimes import openapi as generator

    current = state.current()
    os.environ.update(OPENAPI_GENERATOR_VERSION=version, JAVA_OPTS=generator.JAVA_OPTIONS)
    _require_libraries()
    current.engine.backend.outside(partial(generator.require_version, version))
    shared = os.environ.get("SLURM_TESTSUITE_OPENAPI_CLIENT")
    folder = Path(shared or context.current().module_tmp_path or "").absolute()
    document, root = folder / "openapi.json", folder / "pyapi"
    root.mkdir(parents=True, exist_ok=True)
    text = _served_document()
    current.properties["openapi_spec"] = json.loads(text)
    if not (shared and document.exists()):
        document.write_text(text, encoding="utf-8")
    if not (shared and (root / _PACKAGE).exists()):
        make = partial(generator.client_archive, document.read_text(encoding="utf-8"), version)
        _unpack(current.engine.backend.outside(make), root)
    _forget_client()
    current.cleanup.callback(_forget_client)
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    current.properties["openapi_config"] = importlib.import_module(_PACKAGE).Configuration(
        host=current.properties["slurmrestd_url"],
        access_token=current.properties["slurmrestd-headers"][TOKEN_HEADER],
    )


def openapi_slurm() -> Any:
    """A new ``SlurmApi`` of the generated client."""
    return _api("SlurmApi")


def openapi_slurmdb() -> Any:
    """A new ``SlurmdbApi`` of the generated client."""
    return _api("SlurmdbApi")


def openapi_util() -> Any:
    """A new ``UtilApi`` of the generated client."""
    return _api("UtilApi")


def assert_openapi_spec_eq(spec_a: Mapping[str, Any], spec_b: Mapping[str, Any]) -> None:
    """Assert that two documents differ at most in Slurm's version, tags and descriptions."""
    if found := list(_differences(_essence(spec_a), _essence(spec_b), "")):
        lines = [
            f"The OpenAPI documents differ in {len(found)} places:",
            *found[:_MOST_DIFFERENCES],
        ]
        raise AssertionError("\n  ".join(lines))


def get_deprecated_openapi_spec_patch(
    openapi_spec: Mapping[str, Any], undeprecate: bool = False
) -> jsonpatch.JsonPatch:
    """A patch that marks each operation and parameter as deprecated, or removes those marks."""
    import jsonpatch

    steps = []
    for path, item in openapi_spec.get("paths", {}).items():
        for method in (key for key in item if key in _METHODS):
            base, operation = f"/paths/{_escaped(path)}/{method}", item[method]
            parameters = enumerate(operation.get("parameters", ()))
            targets = {base: operation} | {f"{base}/parameters/{n}": p for n, p in parameters}
            for pointer, target in targets.items():
                if not undeprecate:
                    steps.append({"op": "add", "path": f"{pointer}/deprecated", "value": True})
                elif "deprecated" in target:
                    steps.append({"op": "remove", "path": f"{pointer}/deprecated"})
    return jsonpatch.JsonPatch(steps)


def generated_client() -> object:
    """``atf.openapi_client``."""
    return sys.modules.get(_PACKAGE) if "openapi_config" in state.current().properties else None


@flat
def _api(name: str) -> Any:
    if not (client := generated_client()):
        raise UsageError(f"Call require_openapi_generator() before asking for a {name}.")
    if not hasattr(client, name):
        raise UsageError(f"The client has no {name}. Name its plugin in require_slurmrestd().")
    connection = vars(client)["ApiClient"](state.current().properties["openapi_config"])
    return getattr(client, name)(connection)


def _require_libraries() -> None:
    for name in _LIBRARIES:
        try:
            importlib.import_module(name)
        except ImportError:
            raise Unavailable(
                f"The generated client needs {name}. Install `slurm-atf[rest]`."
            ) from None


def _served_document() -> str:
    response = request_slurmrestd("openapi/v3")
    if not response.ok:
        raise SlurmError(f"slurmrestd refused its OpenAPI document: {response.status_code}.")
    return response.content.decode()


def _unpack(archive: bytes, folder: Path) -> None:
    result = LocalHost().run(["tar", "--no-same-owner", "-xzf", "-"], cwd=folder, input=archive)
    if not result.ok:
        raise EnvironmentFailure(f"Cannot put the generated client in {folder}. {result}")


def _forget_client() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]


def _essence(spec: Mapping[str, Any]) -> dict[str, Any]:
    info = {k: v for k, v in spec.get("info", {}).items() if k not in ("version", "x-slurm")}
    return {**spec, "info": info, "tags": None}


def _differences(a: object, b: object, pointer: str) -> Iterator[str]:
    if isinstance(a, list) and isinstance(b, list):
        a, b = ({str(index): item for index, item in enumerate(each)} for each in (a, b))
    if not (isinstance(a, dict) and isinstance(b, dict)):
        if a != b or isinstance(a, bool) != isinstance(b, bool):
            yield f"{pointer}: {a!r:.100} in the first, {b!r:.100} in the second"
        return
    for key in a | b:
        below = f"{pointer}/{_escaped(key)}"
        if key not in a or key not in b:
            which, value = ("first", a[key]) if key in a else ("second", b[key])
            yield f"{below}: only the {which} has it, as {value!r:.100}"
        elif key.lower() != "description":
            yield from _differences(a[key], b[key], below)


def _escaped(key: str) -> str:
    """A key as part of a JSON pointer."""
    return key.replace("~", "~0").replace("/", "~1")
