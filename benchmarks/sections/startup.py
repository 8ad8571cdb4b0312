"""What a command costs that trains on one step: starting Ray and its actors, and ending them."""

import statistics
import subprocess
import sys
from argparse import Namespace

from runs import ROLLCAST, as_flags, scratch_run
from sections.commands import elapsed
from suite import Section, noted
from tables import spread, table, times

SAMPLES = 5
IMPORT = "`import torch, ray`"
CASES = {"Through Ray, 1 worker": 1, "Through Ray, 4 workers": 4, "`--workers 0`": 0}
BRIEF = {"steps": 1, "eval_episodes": 1, "eval_max_steps": 1}


def seconds(*command: object) -> float:
    return elapsed(lambda: subprocess.run([*map(str, command)], capture_output=True, check=True))


def measure(options: Namespace) -> dict:
    results: dict[str, list[float]] = {label: [] for label in (IMPORT, *CASES)}
    for _ in range(SAMPLES):
        results[IMPORT].append(seconds(sys.executable, "-c", "import torch, ray"))
        for label, workers in CASES.items():
            with scratch_run() as run:
                flags = as_flags(BRIEF | {"workers": workers})
                results[label].append(seconds(*ROLLCAST, "train", "CartPole-v1", "--out", run, *flags))
    return noted("seconds", results)


def show(results: dict) -> str:
    least = statistics.median(results[IMPORT])
    rows = [[label, spread(each), times(statistics.median(each) / least)] for label, each in results.items()]
    return table(["Command", "Seconds", "Over the import"], rows)


STARTUP = Section("startup", measure, show)
