"""Training rates, on small and large inputs, for each algorithm and strategy and for each kind of observation."""

from argparse import Namespace
from typing import Any

import rollcast
from rollcast.algorithm.registry import defaults_of, find_algorithm
from rollcast.config.settings import ALGORITHMS as BUILT_IN
from rollcast.exploration.registry import STRATEGIES

from learners import make_plan
from runs import HERE, as_flags, scratch_run, steady_rows
from suite import Section, noted
from tables import figure, table

SECONDS = 2
OWN = f"{HERE / 'envs.py'}:"
QUIET = {"warmup_steps": 256, "eval_share": 0.001, "eval_episodes": 1, "eval_max_steps": 5, "checkpoint_seconds": None}
SIZES = {
    "Discrete": {"small": "MountainCar-v0", "large": OWN + "Wide"},
    "Box": {"small": "MountainCarContinuous-v0", "large": "Humanoid-v5"},
}
LARGE_MODEL = {"env": OWN + "Wide", "hidden_sizes": [2000, 2000]}  # 20 MB
INPUTS = {
    "Dict of vectors": {"env": OWN + "Mixed"},
    "Dict with a 64x64 colour image": {"env": OWN + "Mixed", "env_kwargs": {"side": 64}},
    "Image, 10x10x4": {"env": OWN + "Frames", "env_kwargs": {"shape": [10, 10, 4]}},
    "Image, 84x84, 4 frames": {"env": OWN + "Frames", "frame_stack": 4},
    "A memory": {"env": OWN + "Mixed", "recurrent": True},
    "A mode and a set point": {"env": f"{HERE / 'controls.py'}:Boiler"},
    "20 parts of 10 choices": {"env": f"{HERE / 'controls.py'}:Valves"},
    "A 20 MB model": LARGE_MODEL,
}


def rates(totals: dict, settings: dict) -> dict:
    """Steps arrive in bursts, so a step is counted when it has had its share of updates."""
    used = make_plan(**settings, workers=0, device="auto").settings
    steps = min(totals["env_steps"], totals["updates"] * used.batch_size / used.samples_per_insert[0])
    return {"updates": totals["updates"] / totals["train_seconds"], "env_steps": steps / totals["train_seconds"]}


def in_process(scale: float, **settings: Any) -> dict:
    with scratch_run() as run:
        ended = rollcast.train(out=run, workers=0, seed=0, max_seconds=SECONDS * scale, **QUIET, **settings)
    return rates(ended.summary, settings)


def through_ray(scale: float, **settings: Any) -> dict:
    *_, last = steady_rows(settings["env"], SECONDS * scale, *as_flags(QUIET | settings))
    return rates(last, settings)


def variants() -> list[dict[str, str]]:
    """Each algorithm as it comes, and each other strategy with the first algorithm that it suits."""
    usual = {defaults_of(find_algorithm(name))["exploration"] for name in BUILT_IN}
    others = [
        {
            "algo": "dqn" if "dqn" in strategy.rules and "Discrete" in strategy.action_kinds else "ddpg",
            "exploration": name,
        }
        for name, strategy in STRATEGIES.items()
        if name not in usual or name == "noisy"  # as Rainbow's own, its cost cannot be told from the other parts'
    ]
    return [{"algo": name} for name in BUILT_IN] + others


def measure_algorithms(options: Namespace) -> dict:
    results = {}
    for variant in variants():
        label, envs = (
            ", ".join(f"`{name}`" for name in variant.values()),
            SIZES[find_algorithm(variant["algo"]).action_kinds[0]],
        )
        results[label] = noted(
            label, {size: in_process(options.scale, env=env, **variant) for size, env in envs.items()}
        )
    return results


def measure_inputs(options: Namespace) -> dict:
    ways = {"Python, one process": in_process, "command line, Ray": through_ray}
    return {
        label: noted(label, {name: way(options.scale, **settings) for name, way in ways.items()})
        for label, settings in INPUTS.items()
    }


def show(results: dict) -> str:
    titles = {"updates": "Updates/s", "env_steps": "Steps/s"}
    header = [f"{title} ({case})" for case in next(iter(results.values())) for title in titles.values()]
    rows = [
        [label, *(figure(case[name]) for case in cases.values() for name in titles)] for label, cases in results.items()
    ]
    return table(["", *header], rows)


ALGORITHMS = Section("algorithms", measure_algorithms, show)
OBSERVATIONS = Section("inputs", measure_inputs, show)
