"""Proves on the CPU that a round can be a CUDA graph, by doing what a graph does.

The round's kernels are recorded once. From then on only that list is run, on the same tensors, with no Python of
ours. It must give the same weights and priorities as the eager code, while new data keeps arriving.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rollcast.actors.rollout import Rollout
from rollcast.learner.graph import EAGER_CALLS
from rollcast.learner.learner import Learner
from tests.builders import PAIRS, collect, noise_env, plan_for

CHANGES_THE_UPDATE = ("noisy", "bootstrap", "rnd", "icm")
CASES = [
    (algo, strategy)
    for index, (algo, strategy) in enumerate(PAIRS)
    if strategy in CHANGES_THE_UPDATE or PAIRS[index - 1][0] != algo
]


class Recording(TorchDispatchMode):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls, self.kernels = function, 0, []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(kernel.tags), kernel
        assert kernel is not torch.ops.aten.lift_fresh.default, "a tensor made from host data"
        result = kernel(*args, **(kwargs or {}))
        self.kernels.append((kernel, args, kwargs or {}, result))
        return result

    def __call__(self):
        self.calls += 1
        if self.calls <= EAGER_CALLS:
            return self.function()
        if not self.kernels:
            with self:
                self.result = self.function()
            return self.result
        made = {}

        def current(tensors):
            return tree_map_only(torch.Tensor, lambda tensor: made.get(id(tensor), tensor), tensors)

        with torch.no_grad():
            for kernel, args, kwargs, recorded in self.kernels:
                result = kernel(*current(args), **current(kwargs))
                made.update(zip(map(id, tree_leaves(recorded)), tree_leaves(result), strict=True))
        return current(self.result)


def train(algo, strategy, device="cpu", capture=None, staged=False, **settings):
    """Seven rounds, each after new data. Returns all that they changed."""
    settings |= {} if algo == "vtrace" else {"priority_alpha": 0.6}
    plan = plan_for(noise_env(algo), algo=algo, exploration=strategy, capacity_steps=300, device=device, **settings)
    learner, rollout = Learner(plan), Rollout(plan, 0)
    learner.engine.capture = capture or learner.engine.capture
    learner.engine.staged |= staged
    for turn in range(7):
        learner.insert(0, collect(rollout, 16)._replace(peak_return=5.0 + turn))
        outcome = learner.engine.run(2)
    modules = [learner.agent.policy, *learner.agent.bonuses]
    return [module.state_dict() for module in modules], learner.replay.priorities.values, outcome.metrics


@pytest.mark.parametrize(("algo", "strategy"), CASES)
def test_replaying_recorded_kernels_equals_running_the_code(algo, strategy):
    torch.testing.assert_close(train(algo, strategy, capture=Recording), train(algo, strategy), rtol=0, atol=0)


@pytest.mark.parametrize("algo", ["dqn", "ddpg"])
def test_staging_from_host_memory_gives_the_same_result(algo):
    staged = train(algo, "noisy", capture=Recording, staged=True)
    torch.testing.assert_close(staged, train(algo, "noisy"), rtol=0, atol=0)


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: torch.tensor([1.0])])
def test_the_recording_notices_what_a_graph_cannot_do(fault):
    with pytest.raises(AssertionError), Recording(None):
        fault(torch.ones(2))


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
