"""Reads settings as people type them, from YAML files and `KEY=VALUE` arguments."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import yaml

from rollcast.errors import UsageError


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

    def represent_data(self, data: Any) -> yaml.Node:
        return super().represent_data(data.tolist() if hasattr(data, "tolist") else data)  # NumPy's numbers and arrays


# YAML 1.1 takes 1e-3 for text.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))
_Dumper.add_multi_representer(PurePath, lambda dumper, path: dumper.represent_str(str(path)))
_Dumper.add_representer(None, lambda dumper, value: dumper.represent_str(repr(value)))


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
    """YAML that `read_config` reads back. An object that YAML cannot hold is written as its repr."""
    return yaml.dump(dict(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=False)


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
        name: yaml.dump([value], Dumper=_Dumper, default_flow_style=True, width=2**30) for name, value in values.items()
    }
    return [f"--set={name}={text.strip()[1:-1]}" for name, text in lists.items()]


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = merge(merged[name], value) if nested else value
    return merged
