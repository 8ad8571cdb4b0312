"""Starts rollcast as a user does, and reads what it leaves."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).parent
ROLLCAST = [sys.executable, "-m", "rollcast"]
TASKS = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200, "Pendulum-v1": -200}
OTHER_TASKS = {  # these were named before any was raced, and no default may be tuned on them
    "MountainCar-v0": -110,
    "MountainCarContinuous-v0": 90,
    "LunarLanderContinuous-v3": 200,
    "InvertedPendulum-v5": 950,
    "InvertedDoublePendulum-v5": 9100,
    "Reacher-v5": -5,
}


@contextmanager
def scratch_run() -> Iterator[Path]:
    """A place for a run folder, which is removed afterwards."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch, "run")


def rollcast(*args: object) -> str:
    done = subprocess.run([*ROLLCAST, *map(str, args)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def summary(run: Path) -> dict[str, Any]:
    return json.loads((run / "summary.json").read_text())


def rows(run: Path) -> list[dict[str, Any]]:
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def to_target(run: Path, env: str | None, target: float, limit: float, seed: int, *flags: object) -> dict[str, Any]:
    """Trains until the target is confirmed, or for `limit` seconds. Without `env`, a config file names it."""
    began, limits = time.monotonic(), (f"--stop-return={target}", f"--max-seconds={limit}")
    rollcast("train", *filter(None, [env]), "--seed", seed, "--out", run, *limits, *flags)
    seconds, ending = time.monotonic() - began, summary(run)
    counts = {name: ending[name] for name in ("train_seconds", "env_steps", "updates")}
    return {
        "solved": ending["status"] == "solved",
        "command_seconds": seconds,
        "score": ending["eval_return"],
        **counts,
    }


def fresh_score(run: Path, episodes: int = 100) -> float:
    return json.loads(rollcast("evaluate", run, "--episodes", episodes, "--seed", 0, "--json"))["mean_return"]


class Running:
    def __init__(self, process: psutil.Popen, run: Path) -> None:
        self.process, self.run = process, run

    def actors(self, title: str) -> list[psutil.Process]:
        """This run's own processes whose title begins so, such as `ray::Worker`."""
        found = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(child.cmdline()).startswith(title):
                    found.append(child)
        return sorted(found, key=lambda child: child.pid)

    def last(self) -> dict[str, Any]:
        return (rows(self.run) or [{}])[-1]

    def row_where(self, wanted: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
        """Waits until the newest row of metrics is such a one."""
        return self.wait_until(lambda: (row := self.last()) and wanted(row) and row)

    def wait_until(self, condition: Callable[[], Any], seconds: float = 120) -> Any:
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The run has ended or hung:\n{self.run.with_suffix('.log').read_text()[-4000:]}")
            time.sleep(0.1)
        return result


@contextmanager
def running(run: Path, *args: object) -> Iterator[Running]:
    """A run that goes on in the background, and gets Ctrl-C at the end."""
    with run.with_suffix(".log").open("w") as log:
        command = [*ROLLCAST, "train", *map(str, args), "--out", str(run)]
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            yield Running(process, run)
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
                process.wait(300)


def as_flags(settings: dict[str, Any]) -> list[str]:
    return [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]


def steady_rows(env: str, seconds: float, *flags: object) -> list[dict[str, Any]]:
    """The rows of metrics of a spell of training. It opens once the warm-up has been worked off."""
    with scratch_run() as folder, running(folder, env, "--seed", 0, "--steps", 10**12, *flags) as run:
        begun = run.row_where(lambda row: row["updates"])
        first = run.row_where(lambda row: row["env_steps"] > begun["env_steps"])
        last = run.row_where(lambda row: row["train_seconds"] > first["train_seconds"] + seconds)
        spell = (row for row in rows(folder) if first["train_seconds"] <= row["train_seconds"] <= last["train_seconds"])
        return [row for row in spell if "steps_per_second" in row]


def per_second(first: dict[str, Any], last: dict[str, Any], count: str) -> float:
    return (last[count] - first[count]) / (last["train_seconds"] - first["train_seconds"])
