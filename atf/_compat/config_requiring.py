"""Requirements on config files. They are judged by the file, and met by writing to it."""

from __future__ import annotations

import operator as operators
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from atf._compat import config_writing, context, state
from atf._compat.config_reading import file_of, items_of, statements, written_value
from atf._compat.outcomes import flat
from atf._compat.plugin_names import first_available
from atf._errors import Unavailable, UsageError
from atf._formats.output import coerce

_COMPARISONS = {"==": operators.eq, "<=": operators.le, ">=": operators.ge}
_PROTECTED_FILES = ("slurm.conf", "slurmdbd.conf", "cgroup.conf", "testsuite.conf")
#: Endings of the names of parameters in which the order of items means nothing.
_UNORDERED = ("parameters", "params", "flags")


@flat
def require_config_parameter(
    parameter_name: str,
    parameter_value: Any,
    operator: str | Callable[[Any], object] = "==",
    source: str = "slurm",
    skip_message: str | None = None,
    delimiter: str = "=",
) -> None:
    """Make the file give this value, or skip where that is not allowed.

    ``None`` means unset, a dict of dicts means exactly those records, and a list offers
    alternatives. ``operator`` is ``==``, ``<=`` or ``>=``, or a test of the file's text.
    """
    several = isinstance(parameter_value, list | tuple)
    choices = list(parameter_value) if several else [parameter_value]
    _check_arguments(parameter_name, choices, operator)
    if callable(operator):
        met = _passes(operator, written_value(parameter_name, source))
    else:
        met = any(_is_met(parameter_name, each, operator, source) for each in choices)
    if met:
        return
    value = first_available(parameter_name, choices)
    wish = "to be unset" if value is None else f"{'==' if callable(operator) else operator} {value}"
    _skip_in_local_config(skip_message or f"Needs {parameter_name} {wish} in {file_of(source)}")
    with config_writing.applying(parameter_name, source, may_wait=True) as config:
        config_writing.assign(config, parameter_name, value, delimiter)


@flat
def require_config_parameter_includes(name: str, value: Any, source: str = "slurm") -> None:
    """Make a comma list hold an item, a ``(key, value)`` pair, or one of a list of those."""
    choices = list(map(_item, value if isinstance(value, list) else [value]))
    if not choices:
        raise UsageError(f"The list of items for {name} is empty. Give at least one.")
    present = set(items_of(written_value(name, source)))
    if any(present.issuperset(items_of(choice)) for choice in choices):
        return
    item = first_available(name, choices)
    _skip_in_local_config(f"Needs {name} to include {item} in {file_of(source)}")
    with config_writing.applying(name, source, may_wait=True) as config:
        config.add(name, item)


@flat
def require_config_parameter_excludes(name: str, value: Any, source: str = "slurm") -> None:
    """Make a comma list lack an item."""
    if str(value).lower() in items_of(written_value(name, source)):
        _skip_in_local_config(f"Needs {name} not to include {value} in {file_of(source)}")
        with config_writing.applying(name, source, may_wait=True) as config:
            config_writing.drop_item(config, name, value)


@flat
def require_config_file(filename: str, content: str) -> None:
    """Make a file in the config directory hold this text. No daemon is told."""
    if filename in _PROTECTED_FILES:
        raise UsageError(f"{filename} cannot be replaced whole. Use require_config_parameter().")
    if context.current().auto_config:
        config_writing.write_file(filename, content)
    elif not _same_content(filename, state.engine().config.text(filename), content):
        _skip_in_local_config(f"Needs a particular {filename}")


def _skip_in_local_config(reason: str) -> None:
    if not context.current().auto_config:
        raise Unavailable(reason)


def _check_arguments(name: str, choices: Sequence[object], operator: object) -> None:
    if not choices:
        raise UsageError(f"The list of values for {name} is empty. Give at least one.")
    if operator == "==" or callable(operator):
        return
    if not isinstance(operator, str) or operator not in _COMPARISONS:
        raise UsageError(f"The operator must be ==, <= or >=, not {operator!r}.")
    if len(choices) > 1 or isinstance(choices[0], Mapping):
        raise UsageError(f"{operator} compares {name} with one number, not with {choices!r}.")


def _passes(test: Callable[[Any], object], text: str | None) -> bool:
    try:
        return bool(test(text and text.lower()))
    except TypeError:  # It compares with a number.
        return bool(test(coerce(text))) if text else False


def _is_met(name: str, wanted: object, operator: str, source: str) -> bool:
    if isinstance(wanted, Mapping):
        found = [(each.value, each.fields) for each in statements(name, source)]
        return _comparable(found) == _comparable(list(wanted.items()))
    text = written_value(name, source)
    if wanted is None or text is None:
        return wanted is None and not text
    if operator != "==" or (isinstance(wanted, int | float) and not isinstance(wanted, bool)):
        try:
            return bool(_COMPARISONS[operator](float(text), float(str(wanted))))
        except ValueError:  # Such as INFINITE.
            return text.lower() == str(wanted).lower()
    if name.lower().endswith(_UNORDERED) and not context.current().auto_config:
        return set(items_of(text)) == set(items_of(str(wanted)))
    return text.lower() == str(wanted).lower()


def _comparable(records: Sequence[tuple[object, Mapping[str, object]]]) -> list[object]:
    return [
        (str(name).lower(), {key.lower(): str(value).lower() for key, value in fields.items()})
        for name, fields in records
    ]


def _item(value: object) -> str:
    if not isinstance(value, tuple):
        return str(value)
    if len(value) != 2:
        raise UsageError(f"{value!r} is no (key, value) pair. For alternatives, use a list.")
    return f"{value[0]}={value[1]}"


def _same_content(filename: str, present: str, wanted: str) -> bool:
    present = present.removeprefix("\ufeff").replace("\r\n", "\n")
    if not filename.endswith(".yaml"):
        return present == wanted
    import yaml

    try:
        return bool(yaml.safe_load(present) == yaml.safe_load(wanted))
    except (yaml.YAMLError, RecursionError):
        return False
