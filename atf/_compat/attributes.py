"""The attributes of ``atf`` whose values depend on the moment."""

from __future__ import annotations

from collections.abc import Callable

from atf._compat import context, openapi, state
from atf._compat.outcomes import flat

_GETTERS: dict[str, Callable[[], object]] = {
    "module_tmp_path": lambda: context.current().module_tmp_path,
    "nodes": lambda: state.current().nodes,
    "openapi_client": openapi.generated_client,
    "properties": lambda: state.current().properties,
    "slurm_config_file": lambda: str(state.engine().backend.config_dir / "slurm.conf"),
    "testsuite_config": lambda: state.current().suite.settings,
    "testsuite_config_file": lambda: str(state.current().suite.settings_file),
}


@flat
def value_of(name: str) -> object:
    """The attribute's value now."""
    return _GETTERS[name]()
