"""The learner: stores trajectories, trains as far as pacing allows, and hands out weights. It has no threads."""

import math
from typing import Any, NamedTuple

import torch

from rollcast.config import seeds
from rollcast.data.plan import Plan
from rollcast.data.trajectory import Trajectory, Weights
from rollcast.errors import BadData, RunFailed
from rollcast.exploration.agent import build_agent
from rollcast.learner.averaging import Average
from rollcast.learner.checkpoints.attributes import Attributes
from rollcast.learner.engine import Engine
from rollcast.learner.meter import Meter
from rollcast.learner.pacing import Pacer
from rollcast.learner.parts import Parts
from rollcast.learner.replay import Replay, replay_bytes, row_bytes
from rollcast.learner.scaling.scales import Scales
from rollcast.learner.schedule import Schedule
from rollcast.policies.state import State
from rollcast.protos.channel import most_rows
from rollcast.system.clock import awake_seconds

ROUND_UPDATES = (8, 16)
ROUND_TARGET_MOVE = 0.5  # targets are fixed within a round, so the longer one is for targets that move less than this
ROUND_INPUTS = {"cpu": 2**18, "cuda": 2**26}  # numbers in one round's observations; on a CPU they should fit the cache
STILL_UPDATES = 100  # after these, weights that are as they began are reported
GPU_REPLAY_SHARE = 0.7  # of the free memory


class Snapshot(NamedTuple):
    policy: State  # with averaged weights
    env_steps: int
    updates: int
    train_seconds: float


class Learner:
    COUNTERS = ("updates", "lost_steps", "steps_seen")

    def __init__(self, plan: Plan, train_seconds: float | None = None) -> None:
        """A learner that replaces another is given that one's clock, in `train_seconds`."""
        self.plan, self.settings = plan, plan.settings
        settings = plan.settings
        self.device = torch.device(settings.device)
        torch.manual_seed(seeds.draw_seed(seeds.generator(settings.seed, "updates")))
        self.agent = agent = build_agent(settings, plan.spaces, 0, seeds.generator(settings.seed, "updates", 1))
        for module in (agent.policy, *agent.strategies):
            module.to(self.device).train()
        self.replay = Replay(settings, plan.schema, self._replay_device(), plan.experience)
        earlier_steps = plan.experience.steps if plan.experience else 0
        self.schedule = Schedule(settings, self.device, earlier_steps)
        self.scales = Scales(agent.policy, self.replay, self.schedule, any(each.hopeful for each in agent.strategies))
        if plan.warm_start:
            agent.policy.set_state(plan.warm_start)
            self.scales.adopt()
        if plan.experience:
            self.scales.returns.observe_fragments("experience", plan.experience, 0)
        self.parts = Parts(agent.algorithm, self.schedule)
        self.attributes = Attributes(self.parts, self.device)
        self.engine = Engine(agent, self.parts.targets, self.replay, self.scales.returns)
        flats = [part.weights for part in self.parts.flat_optimizers.values()]
        self.average = Average(agent.policy, flats, self.parts.loose, settings.average_updates)
        self.meter = Meter()

        # A delayed actor's whole cycle is the least that can run. Two sizes of round make two graphs on CUDA.
        self.short_round = settings.actor_delay
        self.long_round = self.short_round * max(1, _round_updates(plan) // self.short_round)
        self.pacer = Pacer(
            settings.samples_per_insert, settings.batch_size * self.short_round, settings.warmup_steps, earlier_steps
        )
        # Every step may end an episode, and so bring a second observation.
        self.max_trajectory_steps = most_rows(settings.capacity_steps, row_bytes(plan.schema))
        self.updates = self.lost_steps = 0
        self.steps_seen: dict[str, int] = {}  # for each worker, where its next trajectory should begin
        self.notices: list[str] = []  # for the user; they leave with the next row of metrics
        self._untrained = [each.detach().clone() for each in self.parts.loose]
        self._clock = plan.seconds_before if train_seconds is None else train_seconds
        self._first_step_at = None if train_seconds is None else awake_seconds()
        self._halted_at: float | None = None
        self._metrics: dict[str, torch.Tensor] = {}

    @property
    def env_steps(self) -> int:
        return self.pacer.steps

    @property
    def train_seconds(self) -> float:
        now = self._halted_at or awake_seconds()
        return self._clock + now - (self._first_step_at or now)

    @property
    def has_all_steps(self) -> bool:
        return self.settings.steps is not None and self.env_steps >= self.settings.steps

    def insert(self, worker: int, trajectory: Trajectory) -> None:
        """Takes a worker's next trajectory, which has passed `check_trajectory`."""
        missing = trajectory.steps_before - self.steps_seen.get(str(worker), 0)
        if missing < 0:
            raise BadData(f"the steps from {trajectory.steps_before} on have been stored already")
        if missing:
            self.replay.close(worker)
        self.replay.insert(worker, trajectory)
        self.lost_steps += missing
        self.steps_seen[str(worker)] = trajectory.steps_before + trajectory.steps
        self._first_step_at = self._first_step_at or awake_seconds()
        self.pacer.stored(trajectory.steps)
        self.schedule.set_steps(self.env_steps)
        self.scales.observe((self.plan.epoch, worker), trajectory)
        if self.replay.ready and self.env_steps >= self.pacer.warmup_steps:
            self.notices += self.scales.fit(self._copies if self.updates or self.plan.warm_start else None)
        self.meter.observe(worker, trajectory, self.updates)

    def forget(self, worker: int) -> None:
        self.replay.close(worker)
        self.meter.levels.pop(worker, None)

    def train(self, only_owed: bool = False) -> bool:
        """Runs one round of updates, unless pacing forbids it."""
        cycles = self.pacer.batches_owed if only_owed else self.pacer.batches_allowed
        if not cycles or not self.replay.ready:
            return False
        updates = self.long_round if cycles * self.short_round >= self.long_round else self.short_round
        self._metrics = self.engine.run(updates)
        self.pacer.trained(updates // self.short_round)
        self.updates += updates
        self.average.follow(updates, self.updates)
        self.schedule.set_updates(self.updates)
        self.scales.follow(updates, self.updates, self._copies)
        self._gather_notices()
        return True

    def wants_steps(self, trajectory_steps: int) -> bool:
        return not self.has_all_steps and (not self.replay.ready or self.pacer.wants_steps(trajectory_steps))

    def trajectory_steps(self, workers: int = 1, least: int = 0) -> int:
        """The size for a worker's next trajectory: its part of the setting, or `least`, as far as the limits allow."""
        size = min(max(self.settings.trajectory_steps // workers, least), self.max_trajectory_steps)
        return max(1, size if self.settings.steps is None else min(size, self.settings.steps - self.env_steps))

    def limit_reached(self) -> str | None:
        """The name of the setting that ends the run now, if any."""
        if self.has_all_steps and not (self.pacer.batches_owed and self.replay.ready):
            return "steps"
        if (
            self.settings.max_seconds is not None
            and self.train_seconds - self.plan.seconds_before >= self.settings.max_seconds
        ):
            return "max_seconds"
        return None

    def halt(self) -> None:
        """Stops the clock."""
        self._halted_at = self._halted_at or awake_seconds()

    def check_finite(self) -> None:
        """Guards every way out: broadcasts, evaluation, saved policies and checkpoints."""
        suspects = {
            f"the {name.replace('_', ' ')}": each.sum() for name, each in self._metrics.items() if "loss" in name
        }
        suspects |= self.parts.sums() | {"a priority": self.replay.priorities.highest}
        finite = torch.stack([value.to(self.device).isfinite() for value in suspects.values()]).tolist()
        if not all(finite):
            culprit = list(suspects)[finite.index(False)]
            raise RunFailed(
                f"Training diverged: {culprit} is not finite at update {self.updates}, step {self.env_steps}. "
                "Lower learning_rate."
            )

    def weights(self) -> Weights:
        """The newest, for workers."""
        self.check_finite()
        return Weights(self.agent.policy.get_state(), self.agent.strategy.get_state(learned_only=True))

    def snapshot(self) -> Snapshot:
        """To be scored and saved."""
        self.check_finite()
        return Snapshot(self.average.get_state(), self.env_steps, self.updates, self.train_seconds)

    def metrics(self) -> dict[str, Any]:
        """The next row of metrics."""
        row = self.meter.row(self.train_seconds, self.env_steps, self.updates, self.settings.batch_size)
        row["reward_scale"] = self.agent.policy.reward_scale.item()
        row["gamma"] = self.schedule.gamma_now
        row["lost_steps"] = self.lost_steps
        row["notices"], self.notices = self.notices, []
        row |= {f"algo_{name}" if name in row else name: each.mean().item() for name, each in self._metrics.items()}
        if "q" in row:
            row["q_mean"] = self.agent.policy.to_return(torch.tensor(row.pop("q"))).item()
        return row

    def _copies(self) -> list[tuple[torch.Tensor, bool]]:
        named = [each for layer in self.parts.value_heads() for each in layer.named_parameters()]
        biases = {parameter: name == "bias" for name, parameter in named}  # a tensor that is shared counts once
        means = [(mean, is_bias) for each, is_bias in biases.items() if (mean := self.average.twin(each)) is not None]
        return [*biases.items(), *means]

    def _gather_notices(self) -> None:
        self.notices += self.engine.notices
        self.engine.notices.clear()
        if self._untrained and self.updates >= STILL_UPDATES:
            if all(map(torch.equal, self._untrained, self.parts.loose)):
                self.notices.append(
                    f"No weight has changed in {self.updates} updates. {self.settings.algo_name}.update must call "
                    "backward and step its optimiser: the loss that it returns is only logged."
                )
            self._untrained = []

    def _replay_device(self) -> torch.device:
        if self.device.type == "cuda":
            free, _ = torch.cuda.mem_get_info()
            if replay_bytes(self.settings, self.plan.schema, self.plan.experience) <= GPU_REPLAY_SHARE * free:
                return self.device
        return torch.device("cpu")


def _round_updates(plan: Plan) -> int:
    settings, (usual, longer) = plan.settings, ROUND_UPDATES
    fitting = ROUND_INPUTS[settings.device] // (settings.batch_size * math.prod(plan.spaces.obs.input_shape))
    return min(fitting, longer if longer * settings.target_update_rate < ROUND_TARGET_MOVE else usual)
