"""The folder that a run leaves: its settings, metrics, policies and summary."""

import itertools
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorboard.summary import Writer

from rollcast.config_file import format_config
from rollcast.errors import UsageError
from rollcast.job.policy_file import FORMAT_VERSION, policy_path, save_policy, write_atomically
from rollcast.plan import Plan
from rollcast.policies.state import State
from rollcast.references import describe

CONFIG = "config.yaml"


@dataclass(frozen=True)
class Run:
    """A run that has ended. `summary` is what its summary.json holds."""

    path: Path
    summary: dict[str, Any]


def check_unused(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} already exists, and a run is never overwritten. Choose another --out.")


class RunFolder:
    def __init__(self, plan: Plan, out: Path | None) -> None:
        self.plan = plan
        config = f"# rollcast format {FORMAT_VERSION}\n{format_config(plan.settings.to_plain())}"
        try:
            self.path = (out or _new_folder(plan)).resolve()
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / CONFIG).open("x", encoding="utf-8") as file:  # of two runs, only one can make it
                file.write(config)
        except OSError as error:
            raise UsageError(f"Could not make the run folder: {error}. Choose another --out.") from error
        self._metrics = (self.path / "metrics.jsonl").open("a", encoding="utf-8", buffering=1)
        self._board = Writer(str(self.path / "tensorboard"))

    def write_metrics(self, row: Mapping[str, Any]) -> None:
        row = {name: value for name, value in row.items() if not isinstance(value, float) or math.isfinite(value)}
        self._metrics.write(json.dumps(row) + "\n")
        for name, value in _numbers(row):
            self._board.add_scalar(name, value, row["env_steps"])
        self._board.flush()

    def save_policy(self, which: str, state: State) -> None:
        save_policy(policy_path(self.path, which), self.plan, state)

    def finish(self, summary: Mapping[str, Any]) -> Run:
        self._metrics.close()
        self._board.close()
        summary = {"format_version": FORMAT_VERSION, **summary}
        write_atomically(self.path / "summary.json", (json.dumps(summary, indent=2) + "\n").encode())
        return Run(self.path, summary)


def _new_folder(plan: Plan) -> Path:
    env = re.sub(r"[^\w.-]+", "-", describe(plan.settings.env).rpartition(":")[2]).strip("-")
    name = f"{env}-{plan.settings.algo}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            if not path.exists():
                raise
    return path


def _numbers(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in row.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value
