"""A plain torch baseline: the gradient step is one CUDA graph, and each batch is drawn outside it, on the GPU."""

import copy
import itertools
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from peers.jobs import serve
from timing import rate
from work import GAMMA, LEARNING_RATE, TARGET_RATE, Work

EAGER_CALLS = 3


class Trained:
    """A network with its optimiser and its target."""

    def __init__(self, widths: list[int], device: str) -> None:
        layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
        self.online = nn.Sequential(*layers[:-1]).to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.weights = list(self.online.parameters())
        self.optimizer = torch.optim.Adam(self.weights, LEARNING_RATE, fused=True, capturable=device == "cuda")

    def minimize(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward(inputs=self.weights)
        self.optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(self.target.parameters()), self.weights, TARGET_RATE)


def dqn(obs_size: int, actions: int, hidden: list[int], device: str) -> Callable[..., None]:
    q = Trained([obs_size, *hidden, actions], device)

    def step(obs: Tensor, action: Tensor, reward: Tensor, alive: Tensor, next_obs: Tensor) -> None:
        wanted = reward + GAMMA * alive * q.target(next_obs).amax(dim=1, keepdim=True)
        q.minimize(F.smooth_l1_loss(q.online(obs).gather(1, action), wanted))

    return step


def ddpg(obs_size: int, actions: int, hidden: list[int], device: str) -> Callable[..., None]:
    actor, critic = Trained([obs_size, *hidden, actions], device), Trained([obs_size + actions, *hidden, 1], device)

    def step(obs: Tensor, action: Tensor, reward: Tensor, alive: Tensor, next_obs: Tensor) -> None:
        wanted = reward + GAMMA * alive * critic.target(torch.cat([next_obs, actor.target(next_obs).tanh()], dim=1))
        critic.minimize(F.mse_loss(critic.online(torch.cat([obs, action], dim=1)), wanted))
        actor.minimize(-critic.online(torch.cat([obs, actor.online(obs).tanh()], dim=1)).mean())

    return step


def captured(step: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(EAGER_CALLS):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def updates(work: dict, device: str, seconds: float) -> dict:
    job, env = Work(**work), gym.make(work["env"])
    torch.set_float32_matmul_precision("high")
    rows, obs_size = job.capacity, env.observation_space.shape[0]
    if job.algo == "dqn":
        build, actions = dqn, int(env.action_space.n)
        action = torch.randint(actions, (rows, 1))
    else:
        build, actions = ddpg, env.action_space.shape[0]
        action = torch.rand(rows, actions)
    columns = (
        torch.randn(rows, obs_size),
        action,
        torch.randn(rows, 1),
        torch.ones(rows, 1),
        torch.randn(rows, obs_size),
    )
    replay = [column.to(device) for column in columns]
    batch = [column[: job.batch].clone() for column in replay]
    step = partial(build(obs_size, actions, job.hidden, device), *batch)
    launch = captured(step) if device == "cuda" else step

    def update() -> int:
        drawn = torch.randint(rows, (job.batch,), device=device)
        for column, place in zip(replay, batch, strict=True):
            torch.index_select(column, 0, drawn, out=place)
        launch()
        return 1

    return {"rate": rate(update, seconds, device)}


if __name__ == "__main__":
    serve(updates)
