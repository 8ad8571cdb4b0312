"""Runs a job on Ray: starts the learner, the workers and the evaluator, watches them, and stops them."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from rollcast.actors.evaluation import Evaluator, Wave
from rollcast.actors.worker import Worker
from rollcast.errors import RollcastError, RunFailed
from rollcast.job.defaults import learner_threads
from rollcast.job.embedded_ray import embedded_ray
from rollcast.job.interrupts import Interrupts
from rollcast.job.recorder import Recorder
from rollcast.learner.host import LearnerHost
from rollcast.learner.learner import Snapshot
from rollcast.plan import Plan
from rollcast.policies.state import State

POLL_SECONDS = 0.02
CLOSE_SECONDS = 3.0  # for envs to close before their processes are killed
EVALUATION_SPACING = 0.03  # of the time so far, at least,
MAX_EVALUATION_SPACING_SECONDS = 120.0  # up to this


def run_on_ray(plan: Plan, recorder: Recorder, interrupts: Interrupts) -> None:
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(embedded_ray(actors=(plan.settings.workers or 1) + 2))
        interrupts.install()
        supervisor = Supervisor(plan, recorder, interrupts)
        stack.callback(supervisor.dismiss)
        try:
            supervisor.run()
        except RayError as error:
            raise _explain(error) from None


class Supervisor:
    def __init__(self, plan: Plan, recorder: Recorder, interrupts: Interrupts) -> None:
        self.recorder, self.interrupts, self.judge = recorder, interrupts, recorder.judge
        self.eval_share = plan.settings.eval_share
        gpus = int(plan.settings.device == "cuda")
        self.learner = _start(LearnerHost, plan, "127.0.0.1", learner_threads(plan), num_gpus=gpus, max_concurrency=4)
        self.workers = [_start(Worker, plan, serial) for serial in range(plan.settings.workers or 1)]
        self.evaluator = _start(Evaluator, plan)
        self.ended = threading.Event()
        self.evaluation_deadline = math.inf

    def run(self) -> None:
        with ThreadPoolExecutor(1, "evaluation") as pool:
            evaluation = pool.submit(self._evaluate)
            try:
                try:
                    self._watch(evaluation.done)
                finally:
                    with suppress(RayError):  # a learner that has failed is reported below, or is already being
                        ray.get(self.learner.halt.remote())
                        self.recorder.save_last(self._snapshot())
                row = self._metrics()
                self.evaluation_deadline = time.monotonic() + self.judge.grace_seconds(row["train_seconds"])
                self.ended.set()
                evaluation.result()
                self.recorder.write_row(row)
            finally:
                self.evaluation_deadline = -math.inf
                self.ended.set()

    def dismiss(self) -> None:
        actors = [self.learner, self.evaluator, *self.workers]
        closing = [actor.close.remote() for actor in actors]
        ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        for actor in actors:
            ray.kill(actor)

    def _watch(self, evaluation_done: Any) -> None:
        """Returns when the run should end, and raises if any part of it has failed."""
        endpoint, limit = self.learner.endpoint.remote(), self.learner.wait.remote()
        ray.get(endpoint)
        streams = [worker.run.remote(endpoint) for worker in self.workers]
        while not (self.interrupts.requested() or evaluation_done()):
            finished, _ = ray.wait([limit, *streams], timeout=POLL_SECONDS)
            ray.get(finished)
            if limit in finished:
                return
            if finished:
                raise RunFailed("A worker lost its stream to the learner.")
            self.recorder.tick(self._metrics, self._snapshot)

    def _evaluate(self) -> None:
        """Scores the newest weights again and again, within its share of the time, and at last the final ones."""
        started, pause = time.monotonic(), POLL_SECONDS
        ready = self.evaluator.__ray_ready__.remote()
        while not (self.ended.is_set() or ray.wait([ready], timeout=POLL_SECONDS)[0]):
            pass
        while not self.judge.solved:
            final = self.ended.wait(pause)
            if self._abandon():
                return
            began, snapshot = time.monotonic(), self._snapshot()
            if snapshot.updates or final:
                self.judge.score(snapshot, self._play, self._abandon)
            if final:
                return
            now = time.monotonic()
            spacing = min(EVALUATION_SPACING * (now - started), MAX_EVALUATION_SPACING_SECONDS)
            pause = max((now - began) * (1 - self.eval_share) / self.eval_share, spacing)

    def _abandon(self) -> bool:
        return self.interrupts.requested() or time.monotonic() > self.evaluation_deadline

    def _play(self, state: State, episodes: int, abandon: Any) -> Wave:
        wave = self.evaluator.play.remote(state, episodes)
        while not ray.wait([wave], timeout=POLL_SECONDS)[0]:
            if abandon():
                return Wave([], 0, 0)
        return ray.get(wave)

    def _snapshot(self) -> Snapshot:
        return ray.get(self.learner.snapshot.remote())

    def _metrics(self) -> dict[str, Any]:
        return ray.get(self.learner.metrics.remote())


def _start(role: type, *args: Any, **options: Any) -> Any:
    return ray.remote(role).options(num_cpus=0, **options).remote(*args)


def _explain(error: RayError) -> RollcastError:
    """Our own errors as they were raised, and any other with its traceback from the actor."""
    cause = getattr(error, "cause", None)
    if isinstance(error, RayActorError) and isinstance(cause, RayTaskError):
        error, cause = cause, cause.cause
    if isinstance(cause, RollcastError):
        return cause
    return RunFailed(error.traceback_str if isinstance(error, RayTaskError) else str(error))
