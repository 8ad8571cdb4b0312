"""A recorded round, be it a tape or a CUDA graph, must do what the code does, while new data keeps arriving."""

import random

import pytest
import torch

from rollcast.actors.rollout import Rollout
from rollcast.exploration.epsilon import Epsilon
from rollcast.kernels.tape import Tape
from rollcast.learner import engine
from rollcast.learner.learner import Learner
from tests.builders import PAIRS, collect, filled_learner, noise_env, plan_for

CHANGES_THE_UPDATE = ("noisy", "bootstrap", "rnd", "icm")
CASES = [
    (algo, strategy)
    for index, (algo, strategy) in enumerate(PAIRS)
    if strategy in CHANGES_THE_UPDATE or PAIRS[index - 1][0] != algo
]


def eager(step):
    return step


def train(algo, strategy, device="cpu", capture=None, staged=False, **settings):
    """Seven rounds, each after new data, new scales and a new discount. Returns all that they changed."""
    settings |= {} if algo == "vtrace" else {"priority_alpha": 0.6}
    plan = plan_for(noise_env(algo), algo=algo, exploration=strategy, capacity_steps=300, device=device, **settings)
    learner, rollout = Learner(plan), Rollout(plan, 0)
    learner.engine.capture = capture or learner.engine.capture
    learner.engine.staged |= staged
    for turn in range(7):
        trajectory = collect(rollout, 16)
        learner.insert(0, trajectory._replace(reward=trajectory.reward * (1 + turn)))
        learner.schedule.set_steps(100_000 * turn)
        learner.schedule.set_updates(5000 * turn)
        metrics = learner.engine.run(2)
    modules = [learner.agent.policy, *learner.agent.bonuses]
    return [module.state_dict() for module in modules], learner.replay.priorities.values, metrics


@pytest.mark.parametrize(("algo", "strategy"), CASES)
def test_the_tape_equals_running_the_code(algo, strategy):
    torch.testing.assert_close(train(algo, strategy), train(algo, strategy, capture=eager), rtol=0, atol=0)


@pytest.mark.parametrize("algo", ["dqn", "td3"])
def test_the_tape_equals_running_the_code_in_mixed_precision(algo):
    taped, run = (train(algo, "noisy", capture=each, hidden_sizes=(512, 512)) for each in (Tape, eager))
    torch.testing.assert_close(taped, run, rtol=0, atol=0)


@pytest.mark.parametrize("algo", ["dqn", "ddpg"])
def test_staging_from_host_memory_gives_the_same_result(algo):
    torch.testing.assert_close(train(algo, "noisy", staged=True), train(algo, "noisy", capture=eager), rtol=0, atol=0)


def test_mixed_precision_stays_close_to_full():
    mixed, full = (
        train("dqn", "epsilon", hidden_sizes=(512, 512), learning_rate=1e-5, mixed_precision=on)[2]
        for on in (True, False)
    )
    torch.testing.assert_close(mixed, full, rtol=0.01, atol=0.01)


class Counting(torch.nn.Flatten):
    calls = 0

    def __init__(self, shape):
        super().__init__()

    def forward(self, inputs):
        self.calls += 1
        return super().forward(inputs)


def test_a_users_encoder_runs_in_every_round():
    learner = filled_learner(plan_for(noise_env("dqn"), encoder=Counting, double_q=False))
    encoder = learner.agent.policy.model.network.encoder
    encoder.calls = 0
    for _ in range(5):
        learner.engine.run(1)
    assert encoder.calls == 5


class Jitters(Counting):
    def forward(self, inputs):
        return super().forward(inputs) + random.random()


@pytest.mark.parametrize(("encoder", "graphed"), [(None, True), (Jitters, False)])
def test_on_cuda_only_our_own_code_is_graphed(monkeypatch, encoder, graphed):
    choose = engine.choose_capture
    monkeypatch.setattr(engine, "Graphed", lambda step, branched: "a graph")
    monkeypatch.setattr(
        engine, "choose_capture", lambda s, policy, _, ours: choose(s, policy, torch.device("cuda"), ours)
    )
    assert (Learner(plan_for(noise_env("dqn"), encoder=encoder)).engine.capture(print) == "a graph") == graphed


def test_an_encoder_made_of_torchs_own_layers_is_a_users_too():
    def encoder(shape):
        return torch.nn.Sequential(torch.nn.Linear(shape[0], 4, bias=False), torch.nn.BatchNorm1d(4))

    learner = filled_learner(plan_for(noise_env("dqn"), encoder=encoder, double_q=False))
    for _ in range(5):
        learner.engine.run(1)
    assert learner.agent.policy.model.network.encoder[1].num_batches_tracked == 5
    assert not learner.agent.policy.can_tape


class Hooked(Epsilon):
    def adapt_model(self, model):
        self.passes = []
        model.network.register_forward_hook(lambda *_: self.passes.append(True))

    def get_exploration_action(self, distribution, timestep, explore=True):
        distribution.values[:, 1] += 1000
        return distribution.mode(), None


def test_a_users_strategy_sees_every_pass_and_may_change_the_values():
    rollout = Rollout(plan_for(noise_env("dqn"), exploration=Hooked), 0)
    assert (collect(rollout, 10).action == 1).all()
    assert len(rollout.strategy.passes) == 10
    assert not rollout.policy.can_tape


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@needs_gpu
@pytest.mark.parametrize(("algo", "strategy"), CASES)
def test_the_cuda_graph_equals_eager_cuda(algo, strategy):
    graphed, eager = (train(algo, strategy, "cuda", cuda_graph=graph) for graph in (True, False))
    torch.testing.assert_close(graphed, eager, rtol=1e-3, atol=1e-4)


@needs_gpu
def test_the_cuda_graph_equals_eager_cuda_with_replay_in_host_memory(monkeypatch):
    monkeypatch.setattr("rollcast.learner.learner.GPU_REPLAY_SHARE", 0)
    graphed, eager = (train("dqn", "epsilon", "cuda", cuda_graph=graph) for graph in (True, False))
    assert not graphed[1].is_cuda
    torch.testing.assert_close(graphed, eager, rtol=1e-3, atol=1e-4)
