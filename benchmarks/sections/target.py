"""Time to target: rollcast's defaults through the command line and Ray, against the peers on RL Zoo's settings."""

import math
import statistics
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

from peer_runs import NAMES
from peers.zoo import ZOO
from runs import OTHER_TASKS, TASKS, fresh_score, scratch_run, to_target
from suite import Section, noted
from tables import figure, spread, table, times
from work import Work

PEERS = ("sb3", "sbx", "rltools")
CLOCKS = {"command_seconds": "Whole command, s", "train_seconds": "Training, s"}
TRIAL_SECONDS = 1.5
FIRST_SEED = 200  # no default was tuned on these


def ours(env: str, target: float, seed: int, options: Namespace) -> dict:
    with scratch_run() as scratch:
        run = options.keep / f"{Path(env).name}-{seed}" if options.keep else scratch
        return to_target(run, env, target, options.limit, seed, *options.flags) | {"fresh": fresh_score(run)}


def theirs(peer: str, cores: int, env: str, target: float, seed: int, options: Namespace) -> dict:
    options.peers.python(peer)  # so that no installing is timed
    began = time.monotonic()
    result = options.peers.run(peer, "to_target", cores, env=env, target=target, limit=options.limit, seed=seed)
    return result | {"command_seconds": time.monotonic() - began - result["eval_seconds"], "cores": cores}


def best_cores(peer: str, env: str, options: Namespace) -> int:
    """SBX and RLtools are fastest on one core. For Stable-Baselines3 it depends on the network, so both are tried."""
    if peer == "rltools":
        options.peers.run(peer, "prepare", env=env)  # so that no compiling is timed
    if peer != "sb3":
        return 1
    work = Work(ZOO[env]["algo"], env, ZOO[env]["hidden"], ZOO[env]["batch_size"])
    return options.peers.fastest(peer, "steps", work=work._asdict(), seconds=TRIAL_SECONDS * options.scale)["cores"]


def can_run(peer: str, env: str) -> bool:
    return env in ZOO and (peer != "rltools" or ZOO[env]["algo"] != "dqn")


def measure(usual: dict[str, float], options: Namespace) -> dict:
    """The libraries take turns on each seed, so that drift in the machine's speed falls on all."""
    results = {}
    for task in options.tasks or usual:
        env, _, stated = task.partition("=")
        target = float(stated or (TASKS | OTHER_TASKS)[env])
        cores = {
            each: best_cores(each, env, options) for each in PEERS if each in options.libraries and can_run(each, env)
        }
        runs: dict[str, list] = {name: [] for name in ("rollcast", *cores) if name in options.libraries}
        for seed in range(FIRST_SEED, FIRST_SEED + options.seeds):
            for name, done in runs.items():
                if name in PEERS and sum(not run["solved"] for run in done) > options.seeds / 2:
                    continue  # its median is settled
                job = (env, target, seed, options)
                result = ours(*job) if name == "rollcast" else theirs(name, cores[name], *job)
                done.append(noted(f"{env}, seed {seed}, {name}", result))
        results[f"{env} ({target:g})"] = runs
    return results


def seconds(runs: list[dict], clock: str) -> list[float]:
    """A run that did not reach the target takes for ever."""
    return [run[clock] if run["solved"] else math.inf for run in runs]


def lead(runs: dict[str, list], clock: str) -> tuple[float, str] | None:
    """The fastest peer's median over ours, and a cell that adds the range of that ratio from seed to seed."""
    peers = [seconds(runs[peer], clock) for peer in PEERS if peer in runs]
    if not peers or "rollcast" not in runs:
        return None
    own, fastest = seconds(runs["rollcast"], clock), min(peers, key=statistics.median)
    ratio = statistics.median(fastest) / statistics.median(own)
    each = [a / b for a, b in zip(fastest, own, strict=True) if min(a, b) < math.inf]
    return ratio, times(ratio) + (f" ({figure(min(each))} to {figure(max(each))})" if len(each) > 1 else "")


def comparison(results: dict, clock: str) -> str:
    libraries = [name for name in NAMES if any(name in runs for runs in results.values())]
    rows, ratios = [], []
    for task, runs in results.items():
        found = lead(runs, clock)
        cells = [spread(seconds(runs[name], clock)) if name in runs else "" for name in libraries]
        rows.append([task, *cells, found[1] if found else ""])
        ratios += [found[0]] if found else []
    if ratios:
        rows.append(["Geometric mean", *[""] * len(libraries), f"**{times(math.prod(ratios) ** (1 / len(ratios)))}**"])
    return table([CLOCKS[clock], *map(NAMES.get, libraries), "Lead on the fastest peer"], rows)


def details(results: dict) -> str:
    rows = [
        [
            task,
            NAMES[name],
            f"{sum(run['solved'] for run in done)} of {len(done)}",
            spread([run["env_steps"] for run in done]),
            spread([run["fresh"] for run in done]) if name == "rollcast" else "",
        ]
        for task, runs in results.items()
        for name, done in runs.items()
    ]
    return table(["Task (target)", "Library", "Solved", "Env steps", "Scored afresh"], rows)


def show(results: dict) -> str:
    return "\n\n".join([*(comparison(results, clock) for clock in CLOCKS), details(results)])


TARGET = Section("target", partial(measure, TASKS), show)
OTHER_TARGETS = Section("target-other", partial(measure, OTHER_TASKS), show)
