"""Has the evaluator score the newest weights again and again, from a thread of its own, and replaces it if it fails."""

import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from rollcast.actors.evaluation import ABANDONED, Wave
from rollcast.job.recorder import Recorder
from rollcast.job.supervision.faults import GOOD_SPELL_SECONDS, Fault, Strikes, outcome
from rollcast.job.supervision.fleet import BUILD_HANGS
from rollcast.job.supervision.keeper import POLL_SECONDS, Keeper
from rollcast.job.supervision.site import Site
from rollcast.learner.learner import Snapshot
from rollcast.plan import Plan
from rollcast.policies.state import State

SPACING = 0.03  # of the time so far, at least,
MAX_SPACING_SECONDS = 120.0  # up to this


class _Abandoned(Exception):
    pass


class Evaluations:
    _building: ray.ObjectRef | None

    def __init__(self, plan: Plan, site: Site, keeper: Keeper, recorder: Recorder, stop: Callable[[], bool]) -> None:
        self.plan, self.site, self.keeper, self.recorder, self.stop = plan, site, keeper, recorder, stop
        self.judge, self.strikes = recorder.judge, Strikes(plan.settings.fault_limit)
        self._serials = itertools.count()
        self._hire()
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
        started, pause, share = time.monotonic(), 0.0, self.plan.settings.eval_share
        while not self.judge.solved and not self._ended.wait(max(pause, POLL_SECONDS)):
            began = time.monotonic()
            if self.keeper.endpoint and (snapshot := self._newest()) and snapshot.updates:
                self.judge.score(snapshot, self._play, self._abandon)
            now = time.monotonic()
            spent = now - max(began, self._built_at)
            pause = max(spent * (1 - share) / share, min(SPACING * (now - started), MAX_SPACING_SECONDS))
        if self._last and not self.judge.solved:
            self.judge.score(self._last, self._play, self._abandon)

    def _newest(self) -> Snapshot | None:
        try:
            return self._await(self.keeper.actor.snapshot.remote(), math.inf, self._ended.is_set)
        except (Fault, _Abandoned):
            return None  # the learner's faults are the keeper's business

    def _abandon(self) -> bool:
        return self.stop() or time.monotonic() > self._deadline

    def _play(self, state: State, episodes: int, abandon: Callable[[], bool]) -> Wave:
        hang = self.plan.settings.hang_seconds
        try:
            if self._building:
                self._await(self._placing, math.inf, abandon)
                self._await(self._building, BUILD_HANGS * hang, abandon)
                self._building, self._built_at = None, time.monotonic()
            self._await(self.actor.begin.remote(state, episodes), hang, abandon)
            while not (wave := self._await(self.actor.advance.remote(), hang, abandon)):
                if time.monotonic() - self._built_at > GOOD_SPELL_SECONDS:
                    self.strikes.clear()
        except _Abandoned:
            return ABANDONED
        except Fault as fault:
            ray.kill(self.actor)
            self.strikes.add("The evaluator", fault)
            self.recorder.fault("evaluator", f"The evaluator is being replaced. It {fault.report}")
            self._hire()
            return ABANDONED
        self.strikes.clear()
        return wave

    def _hire(self) -> None:
        self.actor = self.site.start_evaluator()
        self._placing, self._built_at = self.actor.node.remote(), 0.0
        self._building = self.actor.build.remote(self.plan, next(self._serials))

    def _await(self, call: ray.ObjectRef, limit: float, abandon: Callable[[], bool]) -> Any:
        asked_at = time.monotonic()
        while not abandon():
            if ray.wait([call], timeout=POLL_SECONDS)[0]:
                return outcome(call)
            if time.monotonic() - asked_at > limit:
                raise Fault("hung", f"went {limit:g} s without a step. If the env is only slow, raise hang_seconds.")
        raise _Abandoned
