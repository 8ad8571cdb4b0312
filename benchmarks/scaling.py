"""Steps a second against the number of workers, on an env that waits 10 ms a step, on the embedded Ray."""

import argparse
import tempfile
from pathlib import Path

from machine import hardware
from runs import HERE, per_second, running

SECONDS = 10


def steps_per_second(workers: int, scratch: Path) -> float:
    waits = f"wrappers={HERE / 'envs.py'}:Waits"
    with running(scratch / str(workers), "CartPole-v1", "--set", waits, "--workers", workers, "--steps", 10**9) as run:
        first = run.row_where(lambda row: row["workers"] == workers and row["updates"] and "eval_return" in row)
        last = run.row_where(lambda row: row["train_seconds"] >= first["train_seconds"] + SECONDS)
    return per_second(first, last, "env_steps")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 4, 8, 16])
    counts = [1, *parser.parse_args().workers]
    print(f"{hardware()}\n\n| Workers | Steps/s | Of linear |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        rates = {}
        for count in counts:
            rates[count] = steps_per_second(count, Path(folder))
            print(f"| {count} | {rates[count]:,.0f} | {rates[count] / count / rates[1]:.0%} |", flush=True)
