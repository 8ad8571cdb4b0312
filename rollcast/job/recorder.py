"""Writes down a run as it goes, whichever way it is being run."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from rollcast.job.judge import Judge
from rollcast.job.run_folder import Run, RunFolder
from rollcast.learner.learner import Snapshot
from rollcast.plan import Plan

ROW_SECONDS = 1.0
SAVE_SECONDS = 30.0


class Watcher(Protocol):
    """Follows a run, as the progress display does."""

    def on_start(self, plan: Plan, folder: str) -> None: ...

    def on_metrics(self, row: dict[str, Any]) -> None: ...

    def on_notice(self, text: str) -> None: ...


class Recorder:
    def __init__(self, folder: RunFolder, watcher: Watcher | None, started: float) -> None:
        self.folder, self.watcher, self.started = folder, watcher, started
        self.judge = Judge(folder)
        self.row: dict[str, Any] = {"env_steps": 0, "updates": 0, "train_seconds": 0.0}
        self._row_at = self._saved_at = time.monotonic()
        if watcher:
            watcher.on_start(folder.plan, str(folder.path))

    def tick(self, metrics: Callable[[], dict[str, Any]], snapshot: Callable[[], Snapshot]) -> None:
        """Call it often: it writes a row of metrics, and the last policy, when they are due."""
        now = time.monotonic()
        if now - self._row_at >= ROW_SECONDS:
            self._row_at = now
            self.write_row(metrics())
            if now - self._saved_at >= SAVE_SECONDS:
                self.save_last(snapshot())

    def write_row(self, row: dict[str, Any]) -> None:
        if not row["env_steps"]:
            return
        if score := self.judge.latest:
            row["eval_return"] = score.mean
        self.row = row
        self.folder.write_metrics(row)
        if self.watcher:
            self.watcher.on_metrics(row)

    def save_last(self, snapshot: Snapshot) -> None:
        self._saved_at = time.monotonic()
        self.folder.save_policy("last", snapshot.weights.policy)
        self._last = snapshot

    def notice(self, text: str) -> None:
        if self.watcher:
            self.watcher.on_notice(text)

    def finish(self, status: str, error: str | None = None) -> Run:
        best = self.judge.best
        if best is None and hasattr(self, "_last"):
            self.folder.save_policy("best", self._last.weights.policy)
        summary = {
            "status": status,
            "device": self.folder.plan.settings.device,
            **{name: self.row[name] for name in ("env_steps", "updates", "train_seconds")},
            "total_seconds": time.monotonic() - self.started,
            "eval_return": best.mean if best else None,
            "eval_episodes": best.episodes if best else 0,
            "eval_capped_episodes": best.capped if best else 0,
        }
        return self.folder.finish(summary | ({"error": error} if error else {}))
