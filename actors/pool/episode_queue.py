"""Hands the episodes of an evaluation to the instances of a pool, one at a time."""

from collections import Counter, deque

from rollcast.actors.evaluation import Episode, Request, Results
from rollcast.config import seeds
from rollcast.data.plan import Plan
from rollcast.system.clock import awake_seconds

OTHER_SEEDS = 2**32  # added to a series; no run has that many


class EpisodeQueue:
    def __init__(self, plan: Plan, request: Request | None) -> None:
        self.plan, self.most_at_once = plan, request and request.most_at_once
        self.seed, self.series = (request.seed, request.series) if request else (0, 0)
        self.by_controller = bool(request and not request.state)
        self.waiting = deque(request.numbers if request else ())
        self.playing = 0
        self.results = Results()
        self.moved_at = awake_seconds()  # when an episode last made a step
        self._tries: Counter[int] = Counter()  # of each episode, that a fault has ended
        self._losses: Counter[int] = Counter()  # those of them that had made a step

    @property
    def unfinished(self) -> bool:
        return bool(self.waiting or self.playing) and not self.results.given_up

    @property
    def needs_an_instance(self) -> bool:
        return bool(self.waiting) and self.playing != self.most_at_once

    def take(self) -> tuple[int, int]:
        """The next episode's number and seed. After a fault it has the same seed, and after two, another."""
        number = self.waiting.popleft()
        self.playing += 1
        series = self.series + OTHER_SEEDS * max(0, self._tries[number] - 1)
        return number, seeds.draw_seed(seeds.wave_generator(self.seed, self.plan.epoch, series, number))

    def finish(self, number: int, episode: Episode) -> None:
        self.playing -= 1
        self.results.episodes[number] = episode

    def give_back(self, number: int, tried: bool, lost: bool) -> None:
        """`tried` says that its seed may be the cause, and `lost` that it had made a step."""
        self.playing -= 1
        self._tries[number] += tried
        self._losses[number] += lost
        self.waiting.appendleft(number)
        if self._losses[number] >= self.plan.settings.fault_limit:
            self.give_up()

    def give_up(self) -> None:
        self.waiting.clear()
        self.results.given_up = True
