"""The evaluators: shares episodes out among them, and replaces one that fails."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from rollcast.actors.evaluation import Wave, joined
from rollcast.job.recorder import Recorder
from rollcast.job.supervision.faults import GOOD_SPELL_SECONDS, Abandoned, Fault, Strikes, wait_for
from rollcast.job.supervision.fleet import BUILD_HANGS
from rollcast.job.supervision.site import Site
from rollcast.plan import Plan
from rollcast.policies.state import State


class Panel:
    def __init__(self, plan: Plan, site: Site, recorder: Recorder) -> None:
        serials = itertools.count()
        self.seats = [_Seat(plan, site, recorder, serials) for _ in range(plan.settings.evaluators)]

    @property
    def built_at(self) -> float:
        return max(seat.built_at for seat in self.seats)

    def actors(self) -> list[Any]:
        return [seat.actor for seat in self.seats]

    def play(self, state: State, episodes: int, abandon: Callable[[], bool]) -> Wave:
        """Each has its number of episodes from the start: handing the next to whoever is free favours short ones."""
        quotas = [len(range(index, episodes, len(self.seats))) for index in range(len(self.seats))]
        with ThreadPoolExecutor(len(self.seats), "evaluator") as pool:
            return joined(pool.map(lambda seat, quota: seat.play(state, quota, abandon), self.seats, quotas))


class _Seat:
    _building: ray.ObjectRef | None

    def __init__(self, plan: Plan, site: Site, recorder: Recorder, serials: Iterator[int]) -> None:
        self.plan, self.site, self.recorder, self.serials = plan, site, recorder, serials
        self.strikes = Strikes(plan.settings.fault_limit)
        self._hire()

    def play(self, state: State, episodes: int, abandon: Callable[[], bool]) -> Wave:
        """Fewer episodes, if it is abandoned or its evaluator fails."""
        played = joined([])
        try:
            while len(played.returns) < episodes:
                played = joined([played, self._wave(state, episodes - len(played.returns), abandon)])
                self.strikes.clear()
        except Abandoned:
            pass
        except Fault as fault:
            ray.kill(self.actor)
            self.strikes.add("The evaluator", fault)
            self.recorder.fault("evaluator", f"The evaluator is being replaced. It {fault.report}")
            self._hire()
        return played

    def _wave(self, state: State, episodes: int, abandon: Callable[[], bool]) -> Wave:
        hang = self.plan.settings.hang_seconds
        if self._building:
            wait_for(self._placing, math.inf, abandon)
            wait_for(self._building, BUILD_HANGS * hang, abandon)
            self._building, self.built_at = None, time.monotonic()
        wait_for(self.actor.begin.remote(state, episodes), hang, abandon)
        while not (wave := wait_for(self.actor.advance.remote(), hang, abandon)):
            if time.monotonic() - self.built_at > GOOD_SPELL_SECONDS:
                self.strikes.clear()
        return wave

    def _hire(self) -> None:
        self.actor = self.site.start_evaluator()
        self._placing, self.built_at = self.actor.node.remote(), 0.0
        self._building = self.actor.build.remote(self.plan, next(self.serials))
