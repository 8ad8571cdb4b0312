"""Keeps the unit and the zero of the model's values in line with the returns that replay holds."""

import math

import numpy as np
import torch
from torch import Tensor

from rollcast.data.fragments import Fragments
from rollcast.data.sequences import SequenceBatch
from rollcast.data.trajectory import Trajectory
from rollcast.learner.replay import Replay
from rollcast.learner.scaling.popart import Copies, preserve_values
from rollcast.learner.scaling.rewards import FENCE, RECURS, RewardRange
from rollcast.learner.schedule import Schedule
from rollcast.policies.models import PEAK_RETURN
from rollcast.policies.policy import Policy

SHRINKS, GROWS = 0.5, 1.15  # the scale stays while the one that would fit is between these multiples of it
HEADROOM = 1.25  # over the largest value that a distributional critic gives
# A task may pay only small costs for effort until its prize is found: some steps cost, and some are as good as free.
HOPE = 100.0  # the prize is then taken to be this many times the costs, or they would outweigh curiosity
SOME, FREE = 0.1, 0.02  # a share of the steps, and a share of the largest cost
NEGLIGIBLE = 0.01  # a discount below this ends a return


def discounted_sums(reward: Tensor, following: Tensor, is_step: Tensor, gamma: float) -> Tensor:
    """From each row to the end of its chain. Each pass doubles the steps that are summed. Three of [N] -> [N]."""
    total, discount = reward, gamma * is_step
    while discount.max() > NEGLIGIBLE:
        total = total.addcmul(discount, total.index_select(0, following))
        discount, following = discount * discount.index_select(0, following), following.index_select(0, following)
    return total


class ReturnScale:
    """A return is `reward_scale` times the model's value, plus `value_offset`. Both are the policy's."""

    COUNTERS = ("peak", "fitted_width", "centre", "ending_rate", "named", "hopeful")

    def __init__(self, policy: Policy, replay: Replay, schedule: Schedule, hopeful: bool) -> None:
        """`hopeful` says that the exploration looks for prizes that have not been seen."""
        self.policy, self.replay, self.schedule, self.hopeful = policy, replay, schedule, hopeful
        self.range = RewardRange()
        self.peak = 0.0  # of the returns in replay, measured from the offset; 0 until a reward has been seen
        self.fitted_width = 0.0  # of the range, at the last fit
        self.centre = self.ending_rate = 0.0  # the offset is what `centre` on every step adds up to
        self.named: list[float] = []  # the outliers that the user has been told of
        # What a recorded round reads and writes. Bonuses have a unit of their own, so as not to grow with the scale
        # that they push up. `reach` is the size of a distributional critic's largest value in the last round.
        self.terms = torch.tensor([-math.inf, math.inf, 0.0, 1.0, 0.0], device=policy.reward_scale.device)
        self.floor, self.ceiling, self.step_offset, self.bonus_unit, self.reach = self.terms

    def rewards(self, raw: SequenceBatch) -> Tensor:
        """In the model's units. An episode that terminates gives up the offset, so values stay exact. [B, T]."""
        reward = (raw.reward.clamp(self.floor, self.ceiling) - self.step_offset) * raw.taken
        forgone = self.schedule.gamma * self.policy.value_offset * raw.terminal_steps()
        return (reward - forgone) / self.policy.reward_scale

    def adopt(self) -> None:
        self.peak = self.policy.reward_scale.item() * PEAK_RETURN
        columns = (self.replay.reward[: self.replay.held], self.replay.is_step())
        rewards, is_step = (each.unsqueeze(1).numpy(force=True) for each in columns)
        self.range.observe(rewards, is_step, "replay", 0)

    def observe(self, stream: object, trajectory: Trajectory) -> None:
        first_step = trajectory.steps_before // trajectory.valid.shape[1]
        if self.range.observe(trajectory.reward, trajectory.valid, stream, first_step):
            self._set_clip()
        if trajectory.hindsight:
            self.observe_fragments((stream, "hindsight"), trajectory.hindsight, trajectory.steps_before)
        if self.centre:  # a longer horizon adds the same to every value: the offset takes that, and no network moves
            self._set_offset()

    def observe_fragments(self, stream: object, fragments: Fragments, first_step: int) -> None:
        if self.range.observe(fragments.reward[:, None], np.ones((fragments.steps, 1), bool), stream, first_step):
            self._set_clip()

    @property
    def range_moved(self) -> bool:
        return not SHRINKS * self.fitted_width <= self.range.width <= GROWS * self.fitted_width

    @property
    def crowded(self) -> bool:
        """Whether values are near the last atom, where their targets would be clamped."""
        return self.policy.model.returns.atoms > 1 and self.reach.item() > GROWS * PEAK_RETURN

    def fit(self, copies: Copies | None) -> None:
        """With `copies`, the networks are adjusted so that their values stay what they were."""
        old_scale, old_offset = self.policy.reward_scale.item(), self.policy.value_offset.item()
        # An adopted offset was summed with the discount that its run had reached. No network moves for that either.
        adopted = old_offset and not self.fitted_width
        # Nothing is worth keeping from before the first reward, or from when an outlier was the only one.
        kept = copies if self.peak and self.range.width * FENCE >= self.fitted_width else None
        self.peak, self.fitted_width = self._measure() or self.peak, self.range.width
        reached = HEADROOM * self.reach.item() * old_scale if kept else 0.0
        scale = max(self.peak, reached, 1e-30) / PEAK_RETURN if self.peak else old_scale
        if kept:
            scale = scale if scale > GROWS * old_scale else old_scale * (SHRINKS if scale < SHRINKS * old_scale else 1)
            shift = 0.0 if adopted else (old_offset - self.policy.value_offset.item()) / scale
            preserve_values(self.policy.model, kept, old_scale / scale, shift)
        self.policy.reward_scale.fill_(scale)
        self.reach.mul_(old_scale / scale if kept else 0)
        self.bonus_unit.fill_(self.peak / PEAK_RETURN / scale if reached > self.peak else 1.0)
        self._set_clip()

    def outliers(self) -> list[str]:
        """A notice when a reward is first clipped, and one when it has come to count in full."""
        (floor, ceiling), (low, high), before = self._clip, self.range.recurring, self.named
        self.named = sorted(each for each in {*self.range.extremes, *before} if not floor <= each <= ceiling)
        return [
            f"Outlier: a reward of {reward:.6g}, where the others are from {low:.4g} to {high:.4g}. It counts as "
            f"{min(max(reward, floor), ceiling):.4g} until that size has been seen on {RECURS} separate occasions."
            for reward in self.named
            if reward not in before
        ] + [
            f"The reward of {each:.6g} is no longer an outlier, and counts in full."
            for each in before
            if each not in self.named
        ]

    @property
    def _clip(self) -> tuple[float, float]:
        """A lone loss is played down, and a lone prize is worth a peak return: if real, either will be met again."""
        floor, ceiling = self.range.fences
        return floor, max(ceiling, self.centre + self.peak)

    def _set_clip(self) -> None:
        floor, ceiling = self._clip
        self.floor.fill_(floor)
        self.ceiling.fill_(ceiling)

    def _set_offset(self) -> float:
        gamma = self.schedule.gamma_now
        fading = 1 - gamma * (1 - self.ending_rate)
        offset = self.centre / fading if fading else 0.0
        self.policy.value_offset.fill_(offset)
        self.step_offset.fill_(offset * (1 - gamma))
        return offset

    def _measure(self) -> float:
        """Sets the offset, and returns the peak return around it."""
        replay, is_step, gamma = self.replay, self.replay.is_step(), self.schedule.gamma_now
        reward, following, terminal = (each[: replay.held] for each in (replay.reward, replay.next, replay.terminal))
        steps = max(1, int(is_step.sum()))
        self.ending_rate = min(1.0, int(terminal.sum()) / steps)
        self.centre = self.range.offset
        offset = self._set_offset()
        shaped = reward.clamp(*self.range.fences) - self.step_offset
        sums = discounted_sums(shaped.where(is_step, -offset * terminal), following, is_step, gamma)
        peak = max(sums.abs().max().item(), self.range.width)
        if self.hopeful and peak:  # it is settled by the first rewards, and lasts until a gain recurs
            free = int(((reward.abs() <= FREE * self.range.width) & is_step).sum()) / steps
            self.hopeful = self.range.recurring[1] <= 0 and (self.fitted_width > 0 or SOME <= free <= 1 - SOME)
        return HOPE * peak if self.hopeful else peak
