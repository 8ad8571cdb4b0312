"""Has the learner's newest snapshot scored again and again, from a thread of its own."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rollcast.job.judge import Judge
from rollcast.job.supervision.faults import POLL_SECONDS, Abandoned, Fault, wait_for
from rollcast.job.supervision.keeper import Keeper
from rollcast.job.supervision.panel import Panel
from rollcast.learner.learner import Snapshot

SPACING = 0.03  # of the time so far, at least,
MAX_SPACING_SECONDS = 120.0  # up to this


class Evaluations:
    def __init__(self, panel: Panel, keeper: Keeper, judge: Judge, stop: Callable[[], bool]) -> None:
        self.panel, self.keeper, self.judge, self.stop = panel, keeper, judge, stop
        self._ended, self._deadline = threading.Event(), math.inf
        self._last: Snapshot | None = None
        self._pool = ThreadPoolExecutor(1, "evaluations")
        self._loop = self._pool.submit(self._run)

    def done(self) -> bool:
        """Whether the target has been reached, or evaluation has failed for good."""
        return self._loop.done()

    def finish(self, last: Snapshot | None, grace_seconds: float) -> None:
        """Scores the final weights, if that can be done in the time."""
        self._last, self._deadline = last, time.monotonic() + grace_seconds
        self._ended.set()
        self._loop.result()

    def close(self) -> None:
        self._deadline = -math.inf
        self._ended.set()
        self._pool.shutdown()

    def _run(self) -> None:
        started, pause, share = time.monotonic(), 0.0, self.judge.settings.eval_share
        while not self.judge.solved and not self._ended.wait(max(pause, POLL_SECONDS)):
            began = time.monotonic()
            if self.keeper.endpoint and (snapshot := self._newest()) and snapshot.updates:
                self.judge.score(snapshot, self.panel.play, self._abandon)
            now = time.monotonic()
            spent = now - max(began, self.panel.built_at)
            pause = max(spent * (1 - share) / share, min(SPACING * (now - started), MAX_SPACING_SECONDS))
        if self._last and not self.judge.solved:
            self.judge.score(self._last, self.panel.play, self._abandon)

    def _newest(self) -> Snapshot | None:
        try:
            return wait_for(self.keeper.actor.snapshot.remote(), math.inf, self._ended.is_set)
        except (Fault, Abandoned):
            return None  # the learner's faults are the keeper's business

    def _abandon(self) -> bool:
        return self.stop() or time.monotonic() > self._deadline
