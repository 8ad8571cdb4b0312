import pytest

import rollcast
from rollcast.references import resolve
from tests.commands import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    ("setting", "example"), [("exploration", "sticky_exploration.py:Sticky"), ("encoder", "fourier_encoder.py:Fourier")]
)
def test_a_users_strategy_and_encoder_learn(setting, example, by_name):
    reference = f"{EXAMPLES / example}"
    own = {setting: reference if by_name else resolve(reference)}
    run = rollcast.train("CartPole-v1", workers=0, seed=0, stop_return=100, steps=100_000, **own)
    assert run.summary["status"] == "solved"
    assert rollcast.load_policy(run.path).act([0, 0, 0, 0]) in (0, 1)
    assert len((EXAMPLES / example.split(":")[0]).read_text().splitlines()) < 40


@pytest.mark.parametrize(("strategy", "status"), [("bootstrap", "solved"), ("rnd", "solved"), ("epsilon", "finished")])
def test_deep_sea_needs_deep_exploration(strategy, status):
    limits = {"env_kwargs": {"size": 16}, "stop_return": 0.9, "steps": 16 * 4000}
    run = rollcast.train(f"{EXAMPLES}/deep_sea.py:DeepSea", exploration=strategy, workers=0, seed=0, **limits)
    assert run.summary["status"] == status
