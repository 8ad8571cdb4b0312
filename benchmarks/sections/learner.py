"""How the update rate holds up under many streams, and with a large replay."""

import statistics
from argparse import Namespace
from functools import partial

import torch

from hosts import fed_rows
from learners import filled, make_plan, update_rate
from runs import per_second
from simulators import simulate
from suite import Section, noted
from tables import spread, table, times

ENV = "LunarLander-v3"
STREAMS = (1, 256)
ROWS = (1_000_000, 10_000_000)
ALPHAS = {"uniform": 0.0, "prioritised": 0.6}
STREAM_TURNS, STREAM_SECONDS = 2, 8
REPLAY_TURNS, REPLAY_SECONDS = 5, 0.7


def streams(scale: float) -> dict:
    """The band of `samples_per_insert` is so wide that neither side ever waits."""
    plan = make_plan(ENV, workers=1, envs_per_worker=1, warmup_steps=10, samples_per_insert=(1e-9, 1e9))
    results = {str(count): {"updates": [], "env_steps": []} for count in STREAMS}
    for count in STREAMS * STREAM_TURNS:
        settle = STREAM_SECONDS if count > 1 else 1  # a fleet's messages take a few seconds to reach their size
        rows = fed_rows(plan, partial(simulate, count), count, settle * scale, STREAM_SECONDS * scale)
        for name, rates in results[str(count)].items():
            rates.append(per_second(*rows, name))
    return results


def microseconds(alpha: float, scale: float) -> dict:
    """For an update, by the size of replay. The sizes take turns."""
    torch.set_num_threads(1)
    learners = {
        rows: filled(make_plan(ENV, workers=0, capacity_steps=rows, priority_alpha=alpha), 8192) for rows in ROWS
    }
    results: dict[str, list] = {str(rows): [] for rows in ROWS}
    for rows in ROWS * REPLAY_TURNS:
        results[str(rows)].append(1e6 / update_rate(learners[rows], REPLAY_SECONDS * scale))
    return results


def measure(options: Namespace) -> dict:
    return {
        "streams": noted("streams", streams(options.scale)),
        "replay": {kind: noted(kind, microseconds(alpha, options.scale)) for kind, alpha in ALPHAS.items()},
    }


def show(results: dict) -> str:
    alone = statistics.median(results["streams"]["1"]["updates"])
    stream_rows = [
        [count, spread(each["env_steps"]), spread(each["updates"]), f"{statistics.median(each['updates']) / alone:.0%}"]
        for count, each in results["streams"].items()
    ]
    replay_rows = []
    for kind, sizes in results["replay"].items():
        small, large = sizes.values()
        replay_rows.append(
            [kind, spread(small), spread(large), times(statistics.median(large) / statistics.median(small))]
        )
    return "\n\n".join(
        [
            table(["Streams", "Env steps/s stored", "Updates/s", "Of one stream's"], stream_rows),
            table(["µs an update", *(f"{rows:,} rows" for rows in ROWS), "Ratio"], replay_rows),
        ]
    )


LEARNER = Section("learner", measure, show)
