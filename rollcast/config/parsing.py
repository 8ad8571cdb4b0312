"""Gathers the values that a user has given, and checks them: Settings, or one clear message."""

import inspect
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import ConfigDict, ValidationError, create_model

from rollcast.config.references import Reference, anchor
from rollcast.config.settings import Settings, map_references
from rollcast.config.yaml_files import Unsaved, merge, read_config, stored_format
from rollcast.errors import UsageError, unknown_name

RENAMED = {"cuda_graph": "capture"}
"""Settings that stored configs and older programs call otherwise."""

FORMAT_1_SETTINGS = {"cut_traces": False, "input_decay": 0.0}
"""What a run of format 1 had if it had target networks, though its config could not say so."""


def read_settings(path: Path) -> dict[str, Any]:
    values = _renamed(read_config(path))
    if stored_format(path):
        values = {"recipe": "quick", "hindsight": False} | values  # for a run from before there was a choice
    if isinstance(named := values.get("experience"), str | list):
        values["experience"] = [_beside(each, path) for each in ([named] if isinstance(named, str) else named)]
    if stored_format(path) == 1:
        values = (FORMAT_1_SETTINGS if "target_update_rate" in values else {}) | {"learning_rate_decay": 0.0} | values
    return map_references(values, lambda reference: anchor(reference, path.parent))


def gather(env: Reference | None, config: str | PathLike[str] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the user has set: `env` and `given` override the config file."""
    values = merge(read_settings(Path(config).expanduser()) if config else {}, given)
    return values if env is None else values | {"env": env}


def parse_settings(values: Mapping[str, Any]) -> Settings:
    values = _renamed(values)
    for name in values:
        if name not in Settings.model_fields:
            raise unknown_name("setting", name, Settings.model_fields)
    _refuse_unsaved(values, "")
    if "env" not in values:
        raise UsageError("Name the env to train on, such as: rollcast train CartPole-v1")
    try:
        return Settings(**values)
    except ValidationError as error:
        raise explain(error) from None


def arguments(kind: type[Any], given: Mapping[str, Any], setting: str, fixed: int) -> dict[str, Any]:
    """All of a constructor's arguments after the first `fixed`, checked against its annotations."""
    hints = get_type_hints(kind.__init__, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in list(inspect.signature(kind.__init__).parameters.items())[1 + fixed :]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    if not fields:
        return {}
    model = create_model("Arguments", __config__=ConfigDict(arbitrary_types_allowed=True), **fields)
    try:
        return dict(model(**given))
    except ValidationError as error:
        raise explain(error, prefix=f"{setting}.") from None


def _beside(name: Any, config: Path) -> Any:
    """What a config file names is looked for beside it first."""
    return str((config.parent / name).absolute()) if isinstance(name, str) and (config.parent / name).exists() else name


def _renamed(values: Mapping[str, Any]) -> dict[str, Any]:
    """If a setting is given under both of its names, the later wins."""
    return {RENAMED.get(name, name): value for name, value in values.items()}


def _refuse_unsaved(value: Any, path: str) -> None:
    if isinstance(value, Unsaved):
        raise UsageError(f"{path[1:]} was {value.text}, which could not be stored. Give it again, from Python.")
    parts = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list | tuple) else ()
    for key, part in parts:
        _refuse_unsaved(part, f"{path}.{key}")


def explain(error: ValidationError, prefix: str = "") -> UsageError:
    """The first of pydantic's complaints, as one sentence."""
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, UsageError):
        return cause
    if first["type"] == "missing" and len(first["loc"]) == 1:
        return UsageError(f"{prefix}{first['loc'][0]} must be set.")
    return UsageError(f"{prefix}{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.")
