"""Scores a saved policy afresh."""

import secrets
import statistics
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from rollcast import seeds
from rollcast.actors.envs import make_envs
from rollcast.actors.evaluation import play_wave
from rollcast.errors import UsageError
from rollcast.files import CONFIG
from rollcast.job.results.policy_file import load_policy
from rollcast.job.results.video import film_episode
from rollcast.parsing import parse_settings, read_settings
from rollcast.policies.spaces import Spaces


def evaluate_run(
    run: Path,
    episodes: int,
    which: str = "best",
    seed: int | None = None,
    env: str | None = None,
    video: Path | None = None,
) -> dict[str, Any]:
    """Imports the env, and any other code, that the run names. `env` stands in for an env that has moved."""
    policy = load_policy(run, which, import_code=True)
    settings = parse_settings(read_settings(run / CONFIG) | ({"env": env} if env else {}))
    rng = seeds.generator(secrets.randbits(64) if seed is None else seed, "scoring")
    returns: list[float] = []
    steps = capped = 0
    torch.set_num_threads(1)
    with closing(make_envs(settings.env, settings, min(episodes, settings.envs_per_worker))) as envs:
        envs.reset(rng)
        if envs.spaces.stacked(settings.frame_stack) != Spaces(policy.obs_spec, policy.action_spec):
            raise UsageError(f"The spaces of {settings.env} are not those that this policy was trained on.")
        if video:
            film_episode(policy, settings, rng, video)
        while len(returns) < episodes:
            *_, wave = play_wave(policy, envs, episodes - len(returns), settings.eval_max_steps, rng)
            assert wave
            returns += wave.returns
            steps, capped = steps + wave.steps, capped + wave.capped
    return {
        "episodes": episodes,
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "min_return": min(returns),
        "max_return": max(returns),
        "mean_length": steps / episodes,
        "capped_episodes": capped,
        "returns": returns,
    }
