"""The hardware and the packages that a figure was measured with."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

LIBRARIES = (
    "rollcast",
    "stable-baselines3",
    "sb3-contrib",
    "sbx-rl",
    "async-gym-agents",
    "torchrl",
    "rltools",
    "ray",
    "torch",
    "jax",
    "numpy",
)
SIMULATORS = ("gymnasium", "ale-py", "mujoco", "box2d", "minatar")


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


@contextmanager
def pinned(allowed: list[int]) -> Iterator[None]:
    """Holds this thread to some cores, and with it any process that it starts."""
    before = cores()
    os.sched_setaffinity(0, allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def hardware() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    gpus = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()
    processor = f"{len(cores())} cores of {model[1] if model else platform.machine()}"
    return ", ".join([processor, *gpus[:1], f"Python {platform.python_version()}"])


def versions() -> dict[str, str]:
    found = {}
    for name in LIBRARIES + SIMULATORS:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _output(*command: str) -> str:
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if done.returncode else done.stdout.strip()
