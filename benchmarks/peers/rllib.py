"""RLlib's DQN. Ray is imported only inside `private_ray`, because it reads some of its switches at import."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peers.jobs import serve
from timing import rate
from work import ENVS, EPSILON, GAMMA, LEARNING_RATE, Work

ROUND_STEPS = 2  # of each env, between two rounds of updates
SAMPLING_ENVS, SAMPLING_STEPS = 64, 32
SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or Ray reports that reports are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray listens on the routable address
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",
}


@contextmanager
def private_ray() -> Iterator[None]:
    """A Ray on loopback that asks nothing of the outside. It requests cloud metadata unless HOME has this file."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(SWITCHES, HOME=home)
        import ray

        ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=256 * 2**20)
        try:
            yield
        finally:
            ray.shutdown()


def plain_dqn(job: Work) -> Any:
    """It samples in the learner's process: RLlib's DQN waits for a remote runner, which only adds a round trip."""
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    # The head adds a dense layer of its own to the encoder's.
    model = DefaultModelConfig(
        fcnet_hiddens=job.hidden[:-1],
        fcnet_activation="relu",
        head_fcnet_hiddens=job.hidden[-1:],
        head_fcnet_activation="relu",
    )
    return (
        DQNConfig()
        .environment(job.env)
        .env_runners(num_env_runners=0, gym_env_vectorize_mode="vector_entry_point")
        .rl_module(model_config=model)
        .reporting(min_sample_timesteps_per_iteration=0)
        .training(
            lr=LEARNING_RATE,
            gamma=GAMMA,
            epsilon=EPSILON,
            dueling=False,
            double_q=False,
            n_step=1,
            train_batch_size_per_learner=job.batch,
            num_steps_sampled_before_learning_starts=0,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": job.capacity},
        )
    )


def timed(config: Any, seconds: float) -> dict:
    """Steps and updates are counted where they pass through replay."""
    algorithm, counts = config.build_algo(), {"steps": 0, "updates": 0}
    replay = algorithm.local_replay_buffer
    add, sample = replay.add, replay.sample

    def counting_add(episodes: list) -> None:
        counts["steps"] += sum(map(len, episodes))
        add(episodes)

    def counting_sample(**arguments: Any) -> Any:
        counts["updates"] += 1
        return sample(**arguments)

    def iteration() -> int:
        before = counts["steps"]
        algorithm.train()
        return counts["steps"] - before

    replay.add, replay.sample = counting_add, counting_sample
    measured = rate(iteration, seconds)
    algorithm.stop()
    return {"rate": measured, "steps_per_update": counts["steps"] / counts["updates"] if counts["updates"] else None}


def steps(work: dict, seconds: float) -> dict:
    job = Work(**work)
    with private_ray():
        config = plain_dqn(job).training(training_intensity=job.batch / job.steps_per_update)
        config.env_runners(num_envs_per_env_runner=ENVS, rollout_fragment_length=ROUND_STEPS)
        return timed(config, seconds)


def sampling(work: dict, envs: int, seconds: float) -> dict:
    """Into replay, with no training."""
    with private_ray():
        config = plain_dqn(Work(**work)).training(num_steps_sampled_before_learning_starts=10**12)
        config.env_runners(num_envs_per_env_runner=max(envs, SAMPLING_ENVS), rollout_fragment_length=SAMPLING_STEPS)
        return timed(config, seconds)


if __name__ == "__main__":
    serve(steps, sampling)
