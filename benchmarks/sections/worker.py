"""One worker's steps a second into replay over gRPC, learning aside, against a bare loop and RLlib."""

from argparse import Namespace

import torch

from rollcast.actors.worker import Worker
from rollcast.plan import Plan
from rollcast.protos.channel import Endpoint

from bare import bare_rate
from hosts import fed_rows
from learners import make_plan
from runs import per_second
from suite import Section, noted
from tables import figure, table, versus
from work import Work

SECONDS = 6
ENVS = ("CartPole-v1", "LunarLander-v3", "HalfCheetah-v5", "ALE/Pong-v5")
RLLIB_ENV = "CartPole-v1"


def work(plan: Plan, endpoint: Endpoint) -> None:
    torch.set_num_threads(1)
    Worker(plan, 0).run(endpoint)


def measure_env(env: str, options: Namespace) -> dict:
    """The bare loop runs before the worker and after it, so that drift in the machine's speed falls on both."""
    plan, seconds = make_plan(env, workers=1, warmup_steps=1, samples_per_insert=1e-9), SECONDS * options.scale
    settings = plan.settings
    before = bare_rate(settings, seconds / 2)
    result = {"rollcast": per_second(*fed_rows(plan, work, 1, seconds / 3, seconds), "env_steps")}
    result |= {"bare": (before + bare_rate(settings, seconds / 2)) / 2, "envs": settings.envs_per_worker}
    if env == RLLIB_ENV and "rllib" in options.libraries:
        same = Work("dqn", env, list(settings.hidden_sizes), settings.batch_size)._asdict()
        result["rllib"] = options.peers.fastest("rllib", "sampling", work=same, seconds=seconds)["rate"]
    return result


def measure(options: Namespace) -> dict:
    return {env: noted(env, measure_env(env, options)) for env in ENVS}


def show(results: dict) -> str:
    rows = [
        [
            env,
            each["envs"],
            figure(each["rollcast"]),
            figure(each["bare"]),
            f"{each['rollcast'] / each['bare']:.0%}",
            versus(each["rollcast"], each.get("rllib")),
        ]
        for env, each in results.items()
    ]
    return table(["Env steps/s", "Envs", "One worker", "Bare loop", "Of the bare loop", "RLlib (our lead)"], rows)


WORKER = Section("worker", measure, show)
