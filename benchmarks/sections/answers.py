"""Known answers: whether the policy that each library ends with is the right one. Nothing here is timed."""

import statistics
from argparse import Namespace
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import rollcast

from machine import cores
from questions import GAP, QUESTIONS, find
from runs import HERE, scratch_run
from runs import rollcast as command
from suite import Section, noted, put_table
from tables import table

SEEDS = 3
WAYS = {"ray": "rollcast, through Ray", "local": "rollcast, `--workers 0`", "sb3": "SB3"}


def ask(way: str, name: str | int, seed: int, options: Namespace) -> float:
    question = find(name)
    if way == "sb3":
        return noted(f"{name}, {way}", options.peers.run("sb3", "answer", 1, name=name, seed=seed)["answer"])
    with scratch_run() as run:
        env = (f"{HERE / 'questions.py'}:make_env", "--set", f"env_kwargs.name={name!r}")
        flags = ("--workers", 0) if way == "local" else ()
        command("train", *env, "--steps", question.steps, "--seed", seed, "--out", run, *flags, *options.flags)
        return noted(f"{name}, {way}", question.read(rollcast.load_policy(run).act))


def _each(job: Callable[[int], float], numbers: Iterable[int]) -> list[float]:
    with ThreadPoolExecutor(len(cores())) as pool:
        return list(pool.map(job, numbers))


def measure_questions(way: str, options: Namespace) -> dict[str, list[float]]:
    options.peers.python(way)  # installs a peer once, before the threads start
    return {name: _each(partial(ask, way, name, options=options), range(SEEDS)) for name in QUESTIONS}


def measure_mdps(way: str, options: Namespace) -> list[float]:
    options.peers.python(way)
    numbers = range(options.first_mdp, options.first_mdp + options.mdps)
    return _each(lambda number: ask(way, number, number, options), numbers)


def show_questions(results: dict) -> str:
    def cell(name: str, answers: list[float]) -> str:
        return "; ".join(f"{each:.4g}" if QUESTIONS[name].is_right(each) else f"~~{each:.4g}~~" for each in answers)

    rows = [
        [name, f"{question.steps:,}", question.wanted, *(cell(name, each[name]) for each in results.values())]
        for name, question in QUESTIONS.items()
    ]
    return table(["Task", "Steps", "Right", *map(WAYS.get, results)], rows)


def show_mdps(results: dict) -> str:
    rows = [
        [
            WAYS[way],
            f"{sum(gap >= GAP for gap in gaps)} of {len(gaps)}",
            f"{statistics.median(gaps):.1%}",
            f"{min(gaps):.1%}",
        ]
        for way, gaps in results.items()
    ]
    return table(["", f"Closes {GAP:.0%} of the gap", "Median", "Worst"], rows)


TABLES = {"questions": (measure_questions, show_questions), "mdps": (measure_mdps, show_mdps)}


def _section(kind: str, way: str) -> Section:
    measure, show = TABLES[kind]
    return Section(f"{kind}-{way}", partial(measure, way), lambda result: show({way: result}), on_page=False)


def publish(stored: dict, page: Path) -> None:
    for kind, (_, show) in TABLES.items():
        put_table(page, kind, show({way: stored[name] for way in WAYS if (name := f"{kind}-{way}") in stored}))


ANSWERS = [_section(kind, way) for kind in TABLES for way in WAYS]
