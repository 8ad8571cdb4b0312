"""TorchRL: its collector, replay buffer and loss modules, with fused Adam."""

import gymnasium as gym
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymWrapper
from torchrl.modules import MLP, AdditiveGaussianModule, EGreedyModule, QValueActor, TanhModule, ValueOperator
from torchrl.objectives import DDPGLoss, DQNLoss, HardUpdate, SoftUpdate

from peers.jobs import serve
from timing import rate
from work import ENVS, EPSILON, GAMMA, LEARNING_RATE, NOISE, TARGET_RATE, Work

STORED = ("observation", "action", *(("next", key) for key in ("observation", "reward", "done", "terminated")))
HARD_UPDATE_EVERY = 100


def mlp(inputs: int, hidden: list[int], outputs: int) -> MLP:
    return MLP(inputs, outputs, num_cells=hidden, activation_class=nn.ReLU)


def dqn(env: GymWrapper, hidden: list[int]) -> tuple:
    """The exploring policy, the loss, and what moves its targets."""
    spec = env.action_spec_unbatched
    actor = QValueActor(mlp(env.observation_spec["observation"].shape[-1], hidden, spec.n), spec=spec)
    explore = EGreedyModule(env.action_spec, eps_init=EPSILON, eps_end=EPSILON)
    loss = DQNLoss(actor, loss_function="smooth_l1", action_space=spec)
    return TensorDictSequential(actor, explore), loss, HardUpdate(loss, value_network_update_interval=HARD_UPDATE_EVERY)


def ddpg(env: GymWrapper, hidden: list[int]) -> tuple:
    spec, obs_size = env.action_spec_unbatched, env.observation_spec["observation"].shape[-1]
    network = TensorDictModule(mlp(obs_size, hidden, spec.shape[-1]), ["observation"], ["action"])
    actor = TensorDictSequential(network, TanhModule(["action"], spec=spec))
    critic = ValueOperator(mlp(obs_size + spec.shape[-1], hidden, 1), ["observation", "action"])
    explore = AdditiveGaussianModule(env.action_spec, sigma_init=NOISE, sigma_end=NOISE)
    loss = DDPGLoss(actor, critic, delay_actor=True)
    return TensorDictSequential(actor, explore), loss, SoftUpdate(loss, tau=TARGET_RATE)


def steps(work: dict, seconds: float) -> dict:
    job = Work(**work)
    same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    env = GymWrapper(gym.make_vec(job.env, ENVS, "sync", same_step), categorical_action_encoding=True)
    policy, loss, targets = {"dqn": dqn, "ddpg": ddpg}[job.algo](env, job.hidden)
    loss.make_value_estimator(gamma=GAMMA)
    optimizer = torch.optim.Adam(loss.parameters(), LEARNING_RATE, fused=True)
    replay = ReplayBuffer(storage=LazyTensorStorage(job.capacity), batch_size=job.batch)
    batches = iter(Collector(env, policy, frames_per_batch=ENVS, total_frames=-1))

    def collect() -> None:
        replay.extend(next(batches).select(*STORED).reshape(-1))

    def one_round() -> int:
        collect()
        for _ in range(job.round_updates):
            losses = loss(replay.sample())
            optimizer.zero_grad()
            sum(value for name, value in losses.items() if name.startswith("loss")).backward()
            optimizer.step()
            targets.step()
        return ENVS

    while len(replay) < job.warmup:
        collect()
    return {"rate": rate(one_round, seconds), "steps_per_update": ENVS / job.round_updates}


if __name__ == "__main__":
    serve(steps)
