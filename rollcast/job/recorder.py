"""Writes down a run as it goes, whichever way it is being run. A full disk is reported, and does not end the run."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rollcast.files import FORMAT_VERSION
from rollcast.job.judge import Judge, Score
from rollcast.job.results.policy_file import saved_score
from rollcast.job.results.run_folder import Run, RunFolder
from rollcast.learner.learner import Snapshot
from rollcast.plan import Plan
from rollcast.policies.state import State

ROW_SECONDS = 1.0
SAVE_SECONDS = 30.0
ROLES = ("worker", "learner", "evaluator")


class Watcher:
    """Follows a run, as the progress display does."""

    def on_start(self, plan: Plan, folder: str) -> None:
        pass

    def on_metrics(self, row: dict[str, Any]) -> bool | None:
        """Returning True stops the run."""
        return None

    def on_notice(self, text: str) -> None:
        pass


class Recorder:
    def __init__(self, folder: RunFolder, watcher: Watcher, stop: Callable[[], None], started: float) -> None:
        self.folder, self.watcher, self.stop, self.started = folder, watcher, stop, started
        earlier = saved_score(folder.path)
        self.judge = Judge(folder.plan.settings, self._save_best, Score(**earlier) if earlier else None)
        self.row: dict[str, Any] = {"env_steps": 0, "updates": 0, "train_seconds": folder.plan.seconds_before}
        self.restarts = {f"{role}_restarts": 0 for role in ROLES}
        self.last: Snapshot | None = None
        self._row_at = self._saved_at = time.monotonic()
        self._unwritable: set[str] = set()
        self._opened = False
        self._has_best, self._best_lock = bool(earlier), threading.Lock()
        watcher.on_start(folder.plan, str(folder.path))

    def rewind(self, env_steps: int, updates: int) -> None:
        """A learner has started, from these counts."""
        with self._writing("metrics"):
            last = self.folder.metrics.rewind(env_steps, updates) or {}
            if not self._opened:
                self.folder.drop_summary()  # it would be taken for this invocation's
                self.restarts = {name: count + last.get(name, 0) for name, count in self.restarts.items()}
        self.row = self.row | {"env_steps": env_steps, "updates": updates}
        self._opened, self._row_at = True, time.monotonic()
        if env_steps:
            self.notice(f"Going on from the checkpoint at step {env_steps:,}.")

    def tick(self, metrics: Callable[[], dict[str, Any]], snapshot: Callable[[], Snapshot]) -> None:
        """Call it often: it writes a row of metrics, and the last policy, when they are due."""
        now = time.monotonic()
        if now - self._row_at >= ROW_SECONDS:
            self._row_at = now
            self.write_row(metrics())
            if now - self._saved_at >= SAVE_SECONDS:
                self.save_last(snapshot())

    def write_row(self, row: dict[str, Any]) -> None:
        for text in row.pop("notices"):
            self.notice(text)
        row |= self.restarts | ({"eval_return": self.judge.latest.mean} if self.judge.latest else {})
        if any(row[name] != self.row[name] for name in ("env_steps", "updates")):
            with self._writing("metrics"):
                self.folder.metrics.write(row)
        self.row = row
        if row["env_steps"] and self.watcher.on_metrics(dict(row)):
            self.stop()

    def save_last(self, snapshot: Snapshot) -> None:
        self.last, self._saved_at = snapshot, time.monotonic()
        with self._writing("the last policy"):
            self.folder.save_policy("last", snapshot.policy)
            with self._best_lock:  # the evaluations have a thread of their own
                if not self._has_best:
                    self.folder.save_policy("best", snapshot.policy)

    def notice(self, text: str) -> None:
        self.watcher.on_notice(text)
        with suppress(OSError):
            self.folder.log(text)

    def fault(self, role: str, text: str) -> None:
        self.restarts[f"{role}_restarts"] += 1
        self.notice(text)

    def finish(self, status: str, error: str | None = None) -> Run:
        best = self.judge.best
        summary = {
            "format_version": FORMAT_VERSION,
            "status": status,
            "device": self.folder.plan.settings.device,
            **{name: self.row[name] for name in ("env_steps", "updates", "train_seconds")},
            "total_seconds": time.monotonic() - self.started,
            "eval_return": best.mean if best else None,
            "eval_episodes": best.episodes if best else 0,
            "eval_capped_episodes": best.capped if best else 0,
            "lost_steps": self.row.get("lost_steps", 0),
            **self.restarts,
            **({"error": error} if error else {}),
        }
        if self._opened or not self.folder.has_summary():  # a resume that never began leaves the run as it was
            with self._writing("the summary"):
                self.folder.write_summary(summary)
        return Run(self.folder.path, summary)

    def _save_best(self, state: State, score: Score) -> bool:
        with self._writing("the best policy"), self._best_lock:
            self.folder.save_policy("best", state, score._asdict())
            self._has_best = True
            return True
        return False

    @contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        try:
            yield
            self._unwritable.discard(what)
        except OSError as error:
            if what not in self._unwritable:
                self._unwritable.add(what)
                self.notice(f"Could not write {what} in {self.folder.path}: {error.strerror}.")
