"""A policy that may be the best, with the episodes that it has played."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from rollcast.actors.envs.infos import mean_info
from rollcast.actors.evaluation import Episode
from rollcast.evaluation.evidence import standard_error
from rollcast.policies.state import State


class Score(NamedTuple):
    """What a policy file's header holds. Format 1 has the first four."""

    mean: float | None = None  # None if it has finished no episode
    episodes: int = 0
    capped: int = 0
    env_steps: int | None = None  # that the policy was trained on
    standard_error: float | None = None
    fresh: bool = False  # whether the episodes were played after the policy was picked
    info: dict[str, dict[str, float]] | None = None  # means over the episodes, as `mean_info` gives them


class Candidate:
    def __init__(self, state: State, earlier: Score) -> None:
        """`earlier` is its score until it has played."""
        self.state, self.earlier, self.env_steps = state, earlier, earlier.env_steps
        self.played: defaultdict[int, dict[int, Episode]] = defaultdict(dict)  # by series of seeds, then number
        self.fresh_series: int | None = None  # one that it was not picked on

    @property
    def main_series(self) -> int:
        """The fresh one, or else the one that it has played most of."""
        return self.fresh_series or max(self.played, key=lambda series: len(self.played[series]), default=0)

    def returns(self, series: int | None = None) -> list[float]:
        """On one series, or on all."""
        return [each.reward for each in self.episodes(series)]

    def lead_over(self, other: "Candidate", series: int) -> list[float]:
        """Its return less the other's, in each episode that both have played."""
        ours, theirs = self.played[series], other.played[series]
        return [each.reward - theirs[number].reward for number, each in ours.items() if number in theirs]

    def episode_length(self) -> float:
        return statistics.fmean(each.length for each in self.episodes())

    def score(self, series: int | None = None) -> Score:
        """On one series, or on all."""
        if not (returns := self.returns(series)):
            return self.earlier
        capped = sum(each.capped for each in self.episodes(series))
        info = mean_info(each.info for each in self.episodes(series)) or None
        fresh = series is not None and series == self.fresh_series
        return Score(
            statistics.mean(returns), len(returns), capped, self.env_steps, standard_error(returns), fresh, info
        )

    def reported_score(self) -> Score:
        """A few episodes that were cut off do not replace a stored score from more."""
        score = self.score(self.fresh_series)
        return score if score.fresh or score.episodes >= self.earlier.episodes else self.earlier

    def episodes(self, series: int | None = None) -> list[Episode]:
        parts = self.played.values() if series is None else [self.played[series]]
        return [each for part in parts for each in part.values()]
