"""Env steps a second, end to end, when every library has the same network, batch, replay and replay ratio."""

import statistics
from argparse import Namespace
from itertools import pairwise

import torch

from rollcast.policies.precision import has_bfloat16

from peer_runs import NAMES
from runs import as_flags, per_second, steady_rows
from suite import Section, noted
from tables import figure, table, versus
from work import ENVS, Work

SECONDS = 4
SMALL_BATCH = 64  # its products are too small for bfloat16
WORK = [
    Work(algo, env, hidden, batch, steps_per_update, warmup=256)
    for algo, env, steps_per_update in (("dqn", "CartPole-v1", 4), ("ddpg", "Pendulum-v1", 1))
    for hidden, batch in (([64, 64], SMALL_BATCH), ([512, 512], 256))
]
PEERS = {"sb3": ("dqn", "ddpg"), "sbx": ("dqn", "ddpg"), "torchrl": ("dqn", "ddpg"), "rllib": ("dqn",)}


def ours(work: Work, options: Namespace, mixed_precision: bool = False) -> dict:
    """Steps arrive in bursts, so a step is counted when it has had its share of updates."""
    settings = work.settings() | {"envs_per_worker": ENVS, "device": "cpu", "eval_share": 0.001, "eval_episodes": 1}
    flags = as_flags(settings | {"mixed_precision": mixed_precision})
    rows = steady_rows(work.env, 2 * SECONDS * options.scale, *flags, *options.flags)
    first, last = rows[0], rows[-1]
    if last["updates"] * work.steps_per_update > last["env_steps"]:
        raise RuntimeError(f"rollcast made more updates than its steps allow: {last}")
    return {
        "rate": statistics.median(per_second(*pair, "updates") for pair in pairwise(rows)) * work.steps_per_update,
        "stored_rate": per_second(first, last, "env_steps"),
        "steps_per_update": last["env_steps"] / last["updates"],
    }


def theirs(peer: str, work: Work, options: Namespace) -> dict:
    """RLlib's rounds can take more steps than were asked for. Those have no updates, and are not counted."""
    result = options.peers.fastest(peer, "steps", work=work._asdict(), seconds=SECONDS * options.scale)
    return result | {"rate": result["rate"] * work.steps_per_update / result["steps_per_update"]}


def measure(options: Namespace) -> dict:
    results = {}
    for work in WORK:
        names = [name for name in options.libraries if name == "rollcast" or work.algo in PEERS.get(name, ())]
        results[work.label] = {
            name: noted(
                f"{work.label}, {name}", ours(work, options) if name == "rollcast" else theirs(name, work, options)
            )
            for name in names
        }
        if "rollcast" in names and has_bfloat16(torch.device("cpu")) and work.batch > SMALL_BATCH:
            own = noted(f"{work.label}, bfloat16", ours(work, options, mixed_precision=True))
            results[f"{work.label}, ours in bfloat16"] = results[work.label] | {"rollcast": own}
    return results


def show(results: dict) -> str:
    peers, rows = [peer for peer in PEERS if any(peer in each for each in results.values())], []
    for label, measured in results.items():
        rates = {name: result["rate"] for name, result in measured.items()}
        own = rates.get("rollcast")
        rows.append([label, figure(own), *(versus(own, rates.get(peer)) for peer in peers)])
    return table(["Env steps/s (our lead)", "rollcast", *map(NAMES.get, peers)], rows)


EQUAL = Section("equal", measure, show)
