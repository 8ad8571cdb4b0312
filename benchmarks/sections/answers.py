"""Known answers: whether the policy that each library ends with is the right one. Nothing here is timed."""

import statistics
from argparse import Namespace
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import rollcast

from machine import cores
from questions import GAP, QUESTIONS, find
from runs import HERE, scratch_run
from runs import rollcast as command
from suite import Section, noted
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


def _ways(options: Namespace) -> list[str]:
    return [way for way in WAYS if way in options.ways]


def measure_questions(options: Namespace) -> dict:
    return {
        name: {
            way: _each(lambda seed, job=(way, name): ask(*job, seed, options), range(SEEDS)) for way in _ways(options)
        }
        for name in QUESTIONS
    }


def measure_mdps(options: Namespace) -> dict:
    numbers = range(options.first_mdp, options.first_mdp + options.mdps)
    return {way: _each(lambda number, way=way: ask(way, number, number, options), numbers) for way in _ways(options)}


def show_questions(results: dict) -> str:
    def cell(name: str, answers: list[float]) -> str:
        return "; ".join(f"{each:.4g}" if QUESTIONS[name].is_right(each) else f"~~{each:.4g}~~" for each in answers)

    rows = [
        [name, f"{QUESTIONS[name].steps:,}", QUESTIONS[name].wanted, *(cell(name, each) for each in answers.values())]
        for name, answers in results.items()
    ]
    return table(["Task", "Steps", "Right", *map(WAYS.get, next(iter(results.values())))], rows)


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


ANSWERS = [Section("questions", measure_questions, show_questions), Section("mdps", measure_mdps, show_mdps)]
