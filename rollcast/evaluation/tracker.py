"""Keeps the best policy: the newest, unless an older one is clearly better on the same seeds."""

import itertools
import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Protocol

from rollcast.config.settings import Settings
from rollcast.evaluation.candidate import Candidate, Score
from rollcast.evaluation.evidence import episodes_needed, episodes_to_rule_out_falls
from rollcast.evaluation.sampler import Abandon, Player, Sampler
from rollcast.evaluation.target import TargetTest
from rollcast.learner.learner import Snapshot
from rollcast.policies.state import State

CANDIDATES_PER_SERIES = 4  # then the seeds change, so that neither luck on them nor a hard draw lasts
MIN_GRACE_SECONDS = 10.0
FEWEST_PAIRS = 5  # on which a candidate that was cut off can win
FAR = 3.0  # standard errors; also the falls that a sample may just have missed
CLEAR = 2.0  # standard errors, at which a frugal round stops early
OUTGROWN = 2  # times the training steps

Play = Callable[[Candidate, int, int], bool]  # a series and a count; whether there was time


class Records(Protocol):
    def save_best(self, state: State, score: Score) -> None: ...

    def add_score(self, snapshot: Snapshot, score: Score) -> None: ...

    def notice(self, text: str) -> None: ...


class BestPolicyTracker:
    """Each candidate meets the anchor, and not the policy just before it: many small losses would add up unseen.

    The anchor changes only for a policy that is clearly as good or better. Only counts decide anything here.
    On a pool of simulator processes steps are dear, so it is frugal: it stops as soon as the answer is clear.
    """

    def __init__(self, settings: Settings, records: Records, stored: Candidate | None = None) -> None:
        """`stored` is the best of a run that is being resumed. Its old score decides nothing: it plays again."""
        self.settings, self.records, self.stored = settings, records, stored
        self.frugal = bool(settings.env_processes)
        self.sampler = Sampler(settings, records.notice)
        self.target = None if settings.stop_return is None else TargetTest(settings.stop_return, self.sampler)
        self.best = self.anchor = stored
        self.last: Candidate | None = None  # the newest that has been offered
        self.baseline = Candidate({}, Score())  # the user's controller; it is never chosen
        self.solved = False
        self._fallback = stored  # the newest that was at least level with the anchor
        self._newest_scored: Candidate | None = None
        self._candidates = 0  # that have been scored
        self._series, self._fresh_series = 0, itertools.count(1, 2)  # shared ones are even

    def grace_seconds(self, train_seconds: float) -> float:
        """How long evaluation may go on after training has ended."""
        limited = self.settings.max_seconds is not None
        return max(MIN_GRACE_SECONDS, self.settings.eval_share * train_seconds) if limited else math.inf

    def consider(self, snapshot: Snapshot, player: Player, abandon: Abandon) -> int:
        """Scores a policy during training. Returns the env steps that it took."""
        before = self.sampler.steps
        if not (self._is_last(snapshot) or abandon()):
            self._admit(snapshot, player, abandon, final=False)
        return self.sampler.steps - before

    def conclude(self, snapshot: Snapshot, player: Player, abandon: Abandon) -> None:
        """Makes the final choice, then scores the best and the last on the same fresh seeds."""
        if not self.solved:
            self._admit(snapshot, player, abandon, final=True)
        known = self._is_last(snapshot)
        self.last = self.last if known else _candidate(snapshot)
        assert self.best
        assert self.last
        self._score_afresh(self.best, self.last, partial(self.sampler.play, player=player, abandon=abandon))
        if self.best.fresh_series and not self.solved and self._is_overtaken(self.best, self.last):
            self.best, self.last.fresh_series = self.last, None
        if not known and self.last.returns():
            self.records.add_score(snapshot, self.last.score())
        self.records.save_best(self.best.state, self.best.reported_score())
        if self.settings.controller and self.best.returns():
            series = self.best.main_series
            self.sampler.play(self.baseline, series, len(self.best.returns(series)), player, abandon)

    @staticmethod
    def _is_overtaken(older: Candidate, last: Candidate) -> bool:
        """Whether the fresh episodes have undone its lead, as when one rare fall had decided the choice."""
        lead = [each for series in list(last.played) for each in last.lead_over(older, series)]
        return older is not last and last.fresh_series is not None and statistics.fmean(lead) > 0

    def _is_last(self, snapshot: Snapshot) -> bool:
        return self.last is not None and (self.last.env_steps, self.last.state) == (snapshot.env_steps, snapshot.policy)

    def _admit(self, snapshot: Snapshot, player: Player, abandon: Abandon, final: bool) -> None:
        play = partial(self.sampler.play, player=player, abandon=abandon)
        if not self._is_last(snapshot):
            self.last, self._series = _candidate(snapshot), 2 * (self._candidates // CANDIDATES_PER_SERIES)
        new, best = self.last, self.best
        assert new
        known = bool(new.returns())
        wave = max(FEWEST_PAIRS, player.width) if self.frugal else None
        whole = self._play_round(new, play, None if final else wave)
        play_fresh = partial(play, new, next(self._fresh_series))
        confirmed = bool(whole and self.target and self.target.confirm(new, play_fresh, player.width, wave))
        if whole and self.settings.controller and not self.baseline.returns():
            play(self.baseline, self._series, len(new.returns(self._series)))
        if new.returns() and not known:
            self._candidates += 1
            self.records.add_score(snapshot, new.score())
        if self.anchor is None or (confirmed and self.anchor is not self.stored):
            if new.returns() or final:
                self.best = self.anchor = self._fallback = new
        elif new is not self.anchor and not (whole and self._compare(new, self.anchor, play, wave, final or confirmed)):
            confirmed = False
            self._settle_without_time(new, self.anchor, final)
        self.solved, self._newest_scored = confirmed, new if whole else self._newest_scored
        if self.best and self.best is not best:
            self.records.save_best(self.best.state, self.best.reported_score())

    def _play_round(self, new: Candidate, play: Play, wave: int | None) -> bool:
        """With a `wave`, that many episodes at a time, for as long as its standing is in doubt."""
        series, episodes = self._series, self.settings.eval_episodes
        for count in range(wave, episodes, wave) if wave else ():
            if not play(new, series, count):
                return False
            if self._stands_clear(new.score()):
                return True
        return play(new, series, episodes) and (bool(wave) or play(new, series, self.sampler.round_size(new)))

    def _stands_clear(self, score: Score) -> bool:
        """Of the anchor. With a target one wave is enough: it is below that, or goes on to be confirmed."""
        other = self.anchor.score() if self.anchor else Score()
        if self.target or score.mean is None or other.mean is None:
            return True
        return abs(score.mean - other.mean) >= CLEAR * math.hypot(score.standard_error or 0, other.standard_error or 0)

    def _compare(self, new: Candidate, anchor: Candidate, play: Play, wave: int | None, thorough: bool) -> bool:
        """Chooses between the two. Returns False if there was no time to."""
        series, size = self._series, len(new.returns(self._series))
        if len(anchor.returns(series)) < size and (gap := self._plain_gap(new, anchor, size)):
            lead = [gap]
        elif self._play_anchor(new, anchor, play, wave):
            if thorough:
                self._play_until_clear(new, anchor, play)
            lead = new.lead_over(anchor, series)
        else:
            return False
        if _clearly_ahead(lead):
            self.best = self.anchor = self._fallback = new
        elif statistics.fmean(lead) >= 0:
            self.best = self._fallback = new
        else:
            self.best = self._fallback if _clearly_ahead([-each for each in lead]) else new
        return True

    def _play_anchor(self, new: Candidate, anchor: Candidate, play: Play, wave: int | None) -> bool:
        """The newer one's seeds. With a `wave`, only until it is clearly behind."""
        series, size = self._series, len(new.returns(self._series))
        for count in range(wave, size, wave) if wave else ():
            if not play(anchor, series, count):
                return False
            if _clearly_ahead(new.lead_over(anchor, series)):
                return True
        return play(anchor, series, size)

    def _plain_gap(self, new: Candidate, anchor: Candidate, size: int) -> float:
        """The newer one's lead, if it is so wide either way that no choice of seeds or unseen fall could undo it."""
        ours, theirs = new.score(), anchor.score()
        if len(anchor.returns()) < size or ours.standard_error is None or theirs.standard_error is None:
            return 0.0
        gap = statistics.fmean(new.returns()) - statistics.fmean(anchor.returns())
        doubt = math.hypot(ours.standard_error, theirs.standard_error) + self.sampler.spread / size
        return gap if abs(gap) > FAR * doubt else 0.0

    def _play_until_clear(self, new: Candidate, anchor: Candidate, play: Play) -> None:
        """While the anchor leads, both play on: it may be lucky, or be taking a gamble that has yet to go wrong."""
        series, size = self._series, self.sampler.round_size(new)
        affordable = self.settings.eval_share * (new.env_steps or 0) / (new.episode_length() + anchor.episode_length())
        limit = max(2 * size, min(affordable, episodes_to_rule_out_falls() + size))
        for count in range(2 * size, int(limit) + 1, size):
            lead = anchor.lead_over(new, series)
            shown = episodes_needed(lead, 0, -self.sampler.spread) <= len(lead)
            hopeless = statistics.fmean(lead) <= 0 or episodes_needed(lead, 0) > FAR * limit
            if shown or hopeless or not (play(new, series, count) and play(anchor, series, count)):
                return

    def _settle_without_time(self, new: Candidate, anchor: Candidate, final: bool) -> None:
        """A policy that was cut off must prove itself, unless all that is known is from far earlier in training."""
        lead = new.lead_over(anchor, self._series)
        if len(lead) >= FEWEST_PAIRS and _clearly_ahead(lead):
            self.best = self.anchor = self._fallback = new
        elif final and not self._has_proven_stored and self.best and self._newest_scored in (None, self.best):
            outgrown = (new.env_steps or 0) >= OUTGROWN * (self.best.env_steps or 0)
            if outgrown and not (lead and _clearly_ahead([-each for each in lead])):
                self.best = new

    @property
    def _has_proven_stored(self) -> bool:
        """A run that ended before any evaluation stored only a stand-in. One of format 1 does not say from when."""
        return self.stored is not None and (self.stored.earlier.mean is not None or self.stored.env_steps is None)

    def _score_afresh(self, best: Candidate, last: Candidate, play: Play) -> None:
        """The episodes that a policy was picked on flatter it. A lone candidate was not picked."""
        if not best.returns():
            return
        if best is last and self._candidates == 1 and not self.stored and not self.solved:
            best.fresh_series = self._series
            return
        if self.frugal and (best is last or self.solved):  # no rival was passed over, so the flattery is slight
            return
        series = next(self._fresh_series)
        size = self.sampler.round_size(last if last.returns() else best)
        for each in dict.fromkeys((best, last)):
            if not play(each, series, size):
                return
            each.fresh_series = series


def _candidate(snapshot: Snapshot) -> Candidate:
    return Candidate(snapshot.policy, Score(env_steps=snapshot.env_steps))


def _clearly_ahead(lead: list[float]) -> bool:
    """Never being behind is enough, so an exact tie is a lead for either side."""
    return episodes_needed(lead, 0) <= len(lead)
