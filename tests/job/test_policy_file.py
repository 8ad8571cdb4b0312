import pytest
import torch

import rollcast
from rollcast.learner.learner import Learner
from tests import envs
from tests.builders import SMALL, plan_for
from tests.commands import ROOT, python


def short_run(**settings):
    return rollcast.train(envs.Noise, workers=0, steps=64, out="run", **SMALL | settings).path


def test_loading_imports_neither_ray_nor_grpc():
    short_run(exploration="noisy")
    source = "import sys, rollcast; rollcast.load_policy('run').act([0, 0]); print({'ray', 'grpc'} & set(sys.modules))"
    assert python(source) == "set()\n"


def test_loading_imports_a_users_code_only_when_asked(tmp_path):
    (tmp_path / "mine.py").write_text((ROOT / "examples/fourier_encoder.py").read_text() + "print('imported')")
    short_run(encoder="mine.py:Fourier")
    source = """
import rollcast
try:
    rollcast.load_policy("run")
except rollcast.UsageError as error:
    print("import_code=True" in str(error))
print(rollcast.load_policy("run", import_code=True).act([0, 0]) in (0, 1))
"""
    assert python(source).split() == ["True", "imported", "True"]


def test_a_missing_or_damaged_policy_is_named():
    path = short_run()
    with pytest.raises(rollcast.UsageError, match="holds no policy-best"):
        rollcast.load_policy("elsewhere")
    file = path / "policy-last.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(rollcast.UsageError, match="damaged"):
        rollcast.load_policy(path, "last")


class Projection(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.register_buffer("turned", torch.randn(8, 2).T)
        self.unlisted = torch.randn(8)

    def forward(self, obs):
        return obs @ self.turned + self.unlisted


def test_an_encoders_odd_tensors_come_back_from_a_policy_and_a_checkpoint():
    original = Learner(plan_for(envs.Noise, encoder=Projection, seed=5)).agent.policy.model.network.encoder
    run = rollcast.resume(short_run(encoder=Projection, seed=5), steps=100)
    loaded = rollcast.load_policy(run.path, "last").model.network.encoder
    assert torch.equal(loaded(torch.eye(2)), original(torch.eye(2)))
