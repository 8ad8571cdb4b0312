"""A policy on disk: a safetensors file whose header says how to build the model."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rollcast.errors import UsageError, unknown_name
from rollcast.exploration.registry import STRATEGIES, arguments, build_adapted_policy, find_strategy
from rollcast.plan import Plan
from rollcast.policies.policy import Policy
from rollcast.policies.spaces import Spaces
from rollcast.policies.state import State, to_arrays, to_state
from rollcast.references import describe, is_loaded
from rollcast.settings import parse_settings

FORMAT_VERSION = 1
WHICH = ("best", "last")
_MODEL_SETTINGS = (
    "algo",
    "encoder",
    "hidden_sizes",
    "layer_norm",
    "dueling",
    "atoms",
    "critics",
    "smoothing_coefficient",
    "gamma",
)


def policy_path(run: Path, which: str) -> Path:
    return run / f"policy-{which}.safetensors"


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, even after a crash."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def save_policy(path: Path, plan: Plan, state: State) -> None:
    plain = plan.settings.to_plain()
    model = {name: plain[name] for name in _MODEL_SETTINGS if name in plain}
    adapters = [each for each in plan.settings.exploration if find_strategy(each).defines("adapt_model")]
    model["exploration"] = [describe(each) for each in adapters]
    model["exploration_args"] = {
        name: value
        for each in adapters
        for name, value in arguments(find_strategy(each), plan.settings.exploration_args).items()
    }
    header = {"format_version": FORMAT_VERSION, "spaces": plan.spaces.to_plain(), "model": model}
    write_atomically(path, safetensors.numpy.save(to_arrays(state), {"rollcast": json.dumps(header)}))


def load_policy(run: str | os.PathLike[str], which: str = "best", *, import_code: bool = False) -> Policy:
    """The "best" or "last" policy of a run folder, on the CPU.

    Loading runs no code. A policy made with your own encoder, or with a strategy of yours that adapts the model,
    needs that class: import it first, or pass `import_code=True` to import the file that the run names.
    """
    if which not in WHICH:
        raise unknown_name("policy", which, WHICH)
    path = policy_path(Path(run).expanduser(), which)
    header, arrays = _read(path)
    model = header["model"]
    for reference in [model["encoder"], *model["exploration"]]:
        if reference and reference not in STRATEGIES and not (import_code or is_loaded(reference)):
            raise UsageError(
                f"This policy needs {reference}. Import it first, "
                "or if you trust the run folder, call load_policy(..., import_code=True)."
            )
    policy = build_adapted_policy(parse_settings({"env": "", **model}), Spaces.from_plain(header["spaces"]))
    policy.set_state(to_state(arrays))
    return policy


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not path.is_file():
        raise UsageError(f"{path.parent} holds no {path.name}. Give the folder of a run that has trained.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["rollcast"])
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        version = header["format_version"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged, or is not a rollcast policy: {error}") from error
    if version != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version}, and this rollcast reads {FORMAT_VERSION}. Upgrade it.")
    return header, arrays
