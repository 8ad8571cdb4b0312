"""Decides when the newest policy is evaluated."""

import math
import statistics
from collections.abc import Sequence

from rollcast.actors.evaluation import Episode
from rollcast.config.settings import Settings

SPACING = 0.03  # of the run so far, at least
POOL_SPACING = 0.1
MAX_SPACING_SECONDS = 120.0
OVERDUE_SHARE = 0.15  # of the steps, for evaluations that nothing in training suggests will pass
NEAR = 0.9  # of the way from the first returns to the target


class EvaluationSchedule:
    """Evaluation gets `eval_share` of a run. That is measured in simulator steps, or `by_seconds` where it has a
    process of its own and steps are cheap."""

    def __init__(self, settings: Settings, by_seconds: bool) -> None:
        self.settings, self.by_seconds = settings, by_seconds
        self._next_at = 0.0 if by_seconds else None
        self._overdue_at = math.inf
        self._first_return: float | None = None

    def is_due(self, now: float, episodes: Sequence[Episode], width: int) -> bool:
        """`episodes` are the latest of training, and `width` can be evaluated at once.

        On a pool, a run with a target waits until those come near it, or until it is at least twice as long.
        """
        settings = self.settings
        if self._first_return is None and episodes:
            self._first_return = statistics.median(each.reward for each in episodes)
        if self._next_at is None:
            length = statistics.fmean([each.length for each in episodes] or [settings.eval_max_steps])
            cost = length * (min(width, settings.eval_episodes) if settings.env_processes else settings.eval_episodes)
            first_at = cost * (1 - settings.eval_share) / settings.eval_share
            if now < first_at:
                return False
            self._next_at, self._overdue_at = now, 2 * max(first_at, settings.warmup_steps)
        waits = settings.env_processes and settings.stop_return is not None
        return now >= self._next_at and (not waits or now >= self._overdue_at or self._is_near(episodes, width))

    def evaluated(self, began: float, now: float, steps: int) -> None:
        if self.by_seconds:
            cost, gap = now - began, min(SPACING * now, MAX_SPACING_SECONDS)
        else:
            cost, gap = steps, (POOL_SPACING if self.settings.env_processes else SPACING) * now
        self._next_at = max(began + cost / self.settings.eval_share, now + gap)
        self._overdue_at = max(began + cost / OVERDUE_SHARE, 2 * now)

    def _is_near(self, episodes: Sequence[Episode], width: int) -> bool:
        target, first = self.settings.stop_return, self._first_return
        if target is None or first is None:
            return False
        latest = statistics.median(each.reward for each in list(episodes)[-width:])
        return latest >= min(target, first + NEAR * (target - first))
