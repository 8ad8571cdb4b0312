"""Scores snapshots, keeps the best, and decides when `stop_return` has truly been reached."""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

from rollcast.actors.evaluation import Wave
from rollcast.learner.learner import Snapshot
from rollcast.policies.state import State
from rollcast.settings import Settings

CONFIRMING_ROUNDS = 5  # of `eval_episodes` each, at most
MARGIN = 2.0  # standard errors by which fresh episodes must clear the target
MIN_GRACE_SECONDS = 10.0

Play = Callable[[State, int, Callable[[], bool]], Wave]


class Score(NamedTuple):
    mean: float
    episodes: int
    capped: int
    env_steps: int  # that the policy was trained on


class Judge:
    def __init__(self, settings: Settings, save: Callable[[State, Score], bool], best: Score | None = None) -> None:
        """`save` stores the best policy, and says whether it could."""
        self.settings, self.save, self.best = settings, save, best
        self.latest: Score | None = None
        self.solved = False
        self._scored: State | None = None

    def grace_seconds(self, train_seconds: float) -> float:
        """How long evaluation may go on after training has ended."""
        return max(MIN_GRACE_SECONDS, self.settings.eval_share * train_seconds)

    def score(self, snapshot: Snapshot, play: Play, abandon: Callable[[], bool]) -> int:
        """Returns the env steps that it took. Weights that have been scored are not scored again."""
        if snapshot.policy == self._scored or abandon():
            return 0
        state, size, target = snapshot.policy, self.settings.eval_episodes, self.settings.stop_return
        waves: list[Wave] = []
        returns: list[float] = []

        def play_round() -> bool:
            goal = len(returns) + size
            while len(returns) < goal and not (waves and abandon()):
                waves.append(play(state, goal - len(returns), abandon))
                returns.extend(waves[-1].returns)
            return len(returns) == goal

        if play_round():
            self._scored = state
            verdict = None if target is not None and statistics.fmean(returns) >= target else False
            # The first round was picked for being high, so only fresh ones count towards the verdict.
            while target is not None and verdict is None and len(returns) <= CONFIRMING_ROUNDS * size and play_round():
                verdict = _verdict(returns[size:], target)
            self.solved = bool(verdict)
        if returns:
            capped = sum(wave.capped for wave in waves)
            self._record(Score(statistics.fmean(returns), len(returns), capped, snapshot.env_steps), state)
        return sum(wave.steps for wave in waves)

    def _record(self, score: Score, state: State) -> None:
        def rank(each: Score) -> tuple[int, float]:
            return min(each.episodes, self.settings.eval_episodes), each.mean  # a cut-off score is a last resort

        if self.solved or self.best is None or rank(score) >= rank(self.best):
            if self.save(state, score):
                self.best = score
            else:
                self.solved = False  # the run goes on until it can keep what it has learned
        self.latest = score


def _verdict(returns: list[float], target: float) -> bool | None:
    """None while the episodes leave it open."""
    if len(returns) < 2:
        return None
    mean, error = statistics.mean(returns), statistics.stdev(returns) / math.sqrt(len(returns))
    return True if mean - MARGIN * error >= target else False if mean < target else None
