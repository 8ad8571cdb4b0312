"""Times `rollcast train` to each task's target, with default settings, through Ray.

Arguments that are not listed below go to `rollcast train`.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from machine import hardware
from runs import TASKS, fresh_score, rollcast, summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), help="ids, or ID=TARGET")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--limit", type=float, default=120, help="seconds of training before a run counts as failed")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options, flags = parser.parse_known_args()
    print(f"{hardware()}. Median (lowest to highest) over {options.seeds} seeds. {' '.join(flags)}\n")
    print(
        "| Task (target) | Solved | Training, s | Whole command, s | Env steps | Scored afresh |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for task in options.tasks:
            env, _, target = task.partition("=")
            target = target or TASKS[env]
            results = []
            for seed in range(options.seeds):
                run, began = Path(options.keep or scratch, f"{Path(env).name}-{seed}"), time.monotonic()
                limits = [f"--stop-return={target}", f"--max-seconds={options.limit}"]
                rollcast("train", env, "--seed", seed, "--out", run, *limits, *flags)
                results.append(summary(run) | {"command": time.monotonic() - began, "fresh": fresh_score(run)})
            solved = sum(result["status"] == "solved" for result in results)
            forms = {"train_seconds": ".1f", "command": ".1f", "env_steps": ",.0f", "fresh": ".0f"}
            cells = [spread([result[name] for result in results], form) for name, form in forms.items()]
            print(f"| {env} ({target}) | {solved} of {len(results)} | {' | '.join(cells)} |", flush=True)


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


if __name__ == "__main__":
    main()
