"""Counts the episodes that two workers take to find Deep Sea's treasure, at size 30."""

import argparse
import tempfile
from pathlib import Path

import rollcast

from runs import HERE

EPISODES = 10_000
SIZE = 30


def episodes_to_find(strategy: str, seed: int) -> int | None:
    """An upper bound: the count at the first row of metrics after the find."""
    found = []

    def watch(row: dict) -> bool:
        if row.get("best_episode_return", 0) > 0.9:
            found.append(row["episodes"])
        return bool(found)

    with tempfile.TemporaryDirectory() as scratch:
        env = f"{HERE.parent / 'examples' / 'deep_sea.py'}:DeepSea"
        settings = {"env_kwargs": {"size": SIZE, "layout": seed}, "steps": EPISODES * SIZE, "seed": seed}
        rollcast.train(env, exploration=strategy, workers=2, out=Path(scratch), callback=watch, **settings)
    return found[0] if found else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategies", nargs="+", default=["bootstrap", "rnd", "epsilon"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for name in options.strategies:
        counts = [episodes_to_find(name, seed) for seed in range(options.seeds)]
        print(f"| `{name}` | {', '.join(f'{count:,}' if count else 'not found' for count in counts)} |", flush=True)
