"""Times `policy.act` against Stable-Baselines3's `predict`, on networks of one size. It needs stable-baselines3."""

import tempfile
import timeit

import numpy as np
import stable_baselines3
import torch

import rollcast

CALLS = 2000

if __name__ == "__main__":
    torch.set_num_threads(1)
    for env, peer in (("CartPole-v1", stable_baselines3.DQN), ("Pendulum-v1", stable_baselines3.DDPG)):
        with tempfile.TemporaryDirectory() as run:
            rollcast.train(env, workers=0, steps=100, hidden_sizes=[64, 64], out=run)
            ours = rollcast.load_policy(run)
        theirs = peer("MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]}, device="cpu")
        obs = np.zeros(ours.obs_spec.shape, np.float32)
        calls = ["ours.act(obs)", "theirs.predict(obs, deterministic=True)"]
        times = np.median(
            [[timeit.timeit(call, number=CALLS, globals=globals()) for call in calls] for _ in range(5)], 0
        )
        act, predict = times / CALLS * 1e6
        print(f"{env}: act {act:.0f} us, predict {predict:.0f} us, ratio {act / predict:.2f}")
