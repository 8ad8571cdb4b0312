"""YAML files and `KEY=VALUE` arguments, as people type them, to plain dicts and back."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import yaml

from rollcast.errors import UsageError


@dataclass(frozen=True)
class Unsaved:
    """Stands for an object from Python that YAML could not hold."""

    text: str


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _write_other(dumper: _Dumper, value: Any) -> yaml.Node:
    if isinstance(value, tuple):
        return dumper.represent_sequence("!tuple", value)
    if isinstance(value, PurePath):
        return dumper.represent_scalar("!path", str(value))
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        plain = value.tolist()
        return (
            dumper.represent_sequence("!array", [value.dtype.name, plain])
            if value.ndim
            else dumper.represent_data(plain)
        )
    return dumper.represent_scalar("!unsaved", repr(value))


def _read_tuple(loader: _Loader, node: Any) -> tuple[Any, ...]:
    return tuple(loader.construct_sequence(node, deep=True))


def _read_array(loader: _Loader, node: Any) -> Any:
    import numpy as np

    dtype, values = _read_tuple(loader, node)
    return np.array(values, dtype)


def _read_int(loader: _Loader, node: Any) -> int:
    return int(node.value) if node.value.lstrip("+-").isdecimal() else loader.construct_yaml_int(node)


# YAML 1.1 takes 1e-3 for text, and 010 for eight.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
_Loader.add_constructor("tag:yaml.org,2002:int", _read_int)
_Loader.add_constructor("!tuple", _read_tuple)
_Loader.add_constructor("!path", lambda loader, node: Path(node.value))
_Loader.add_constructor("!array", _read_array)
_Loader.add_constructor("!unsaved", lambda loader, node: Unsaved(node.value))
_Dumper.add_representer(tuple, _write_other)
_Dumper.add_representer(None, _write_other)


def stored_format(path: str | Path) -> int | None:
    """The number in the first line of a config that rollcast wrote. None for a user's own file."""
    with Path(path).expanduser().open("rb") as file:
        match = re.match(rb"(?:\xef\xbb\xbf)?# rollcast format (\d+)", file.readline())
    return int(match[1]) if match else None


def read_config(path: str | Path) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as file:
            values = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"Could not read the config file {path}: {error}") from error
    if not isinstance(values, dict | None):
        raise UsageError(f"{path} must hold settings as `name: value` lines.")
    return {str(name): value for name, value in (values or {}).items()}


def format_config(values: Mapping[str, Any]) -> str:
    """YAML that `read_config` reads back. An object that YAML cannot hold comes back as Unsaved."""
    return yaml.dump(_listed(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`["a=1", "b.c=[2, 3]"]` -> `{"a": 1, "b": {"c": [2, 3]}}`."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, such as batch_size=512, not {assignment!r}.")
        try:
            value = yaml.load(text, _Loader)
        except yaml.YAMLError as error:
            raise UsageError(f"Could not read the value in --set {assignment!r}: {error}") from error
        for name in reversed(key.strip().split(".")):
            value = {name: value}
        values = merge(values, value)
    return values


def format_assignments(values: Mapping[str, Any]) -> list[str]:
    """Command-line arguments that `parse_assignments` reads back."""
    lists = {
        name: yaml.dump([value], Dumper=_Dumper, default_flow_style=True, width=2**30)
        for name, value in _listed(values).items()
    }
    return [f"--set={name}={text.strip()[1:-1]}" for name, text in lists.items()]


def _listed(values: Mapping[str, Any]) -> dict[str, Any]:
    """A setting's own tuples are plain lists. Those inside an env's arguments have to stay tuples."""
    listed = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
    return listed | {
        name: _listed(values[name]) for name in ("exploration_args",) if isinstance(values.get(name), dict)
    }


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = merge(merged[name], value) if nested else value
    return merged
