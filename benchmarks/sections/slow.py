"""Time to target on a simulator that waits 10 ms a step, with many workers and with one."""

from argparse import Namespace

from runs import HERE, TASKS, scratch_run, to_target
from suite import Section, noted
from tables import figure, table, times

ENV = "LunarLander-v3"
FLEET = 16
PATIENCE = 6.5  # by default, one worker gets this many times the fleet's seconds


def timed(workers: int, limit: float, options: Namespace) -> dict:
    flags = ["--workers", workers, "--set", f"wrappers={HERE / 'envs.py'}:Waits", *options.flags]
    with scratch_run() as run:
        return noted(f"{workers} workers", to_target(run, ENV, TASKS[ENV], limit, 0, *flags))


def measure(options: Namespace) -> dict:
    fleet = timed(FLEET, options.limit, options)
    enough = PATIENCE * fleet["train_seconds"] if fleet["solved"] else options.limit
    return {"1": timed(1, options.slow_limit or enough, options), str(FLEET): fleet}


def show(results: dict) -> str:
    """A run that was cut gives a lower bound."""
    alone, rows = results["1"], []
    for workers, run in results.items():
        lead = ("" if alone["solved"] else "over ") + times(alone["train_seconds"] / run["train_seconds"])
        seconds = ("" if run["solved"] else "over ") + figure(run["train_seconds"])
        rows.append([workers, seconds, figure(run["env_steps"]), lead if run["solved"] and run is not alone else ""])
    return table(["Workers", "Training, s", "Env steps", "Shorter than with one"], rows)


SLOW = Section("slow", measure, show)
