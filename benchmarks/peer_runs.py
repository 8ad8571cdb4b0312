"""Gives each peer an environment of its own, and runs jobs in it. As a command, it only makes the environments."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from machine import cores, pinned
from runs import HERE

ENVIRONMENTS = HERE.parent / "build" / "peers"
REQUIREMENTS = HERE / "peers" / "requirements"
MODULES = {
    "sb3": "sb3",
    "sbx": "sb3",
    "torchrl": "torchrl",
    "rllib": "rllib",
    "graphed": "graphed",
    "rltools": "rl_tools",
}
NAMES = {
    "rollcast": "rollcast",
    "sb3": "SB3",
    "sbx": "SBX",
    "torchrl": "TorchRL",
    "rllib": "RLlib",
    "rltools": "RLtools",
}
COMPARED = list(NAMES)  # on cheap envs
NAMES["async"] = "async-gym-agents"
JOB_SECONDS = 1800


def environment(peer: str) -> Path:
    """The Python of the peer's environment, which is made if it is missing or its requirements have changed."""
    folder, requirements = ENVIRONMENTS / peer, REQUIREMENTS / f"{peer}.txt"
    python, installed = folder / "bin" / "python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {NAMES[peer]} in {folder}", file=sys.stderr, flush=True)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", python, "--requirement", requirements]
        subprocess.run([*uv, *install], check=True)
        installed.write_text(requirements.read_text())
    return python


def variables(peer: str, threads: int) -> dict[str, str]:
    search_path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": search_path, "OMP_NUM_THREADS": str(threads), "PEER": peer}


class Peers:
    """With `here`, every peer runs in this Python, which must be able to import it."""

    def __init__(self, here: bool) -> None:
        self.here = here
        self.versions: dict[str, dict[str, str]] = {}  # of the peers that have run

    def python(self, peer: str) -> Path:
        return environment(peer) if peer in NAMES and not self.here else Path(sys.executable)

    def versions_of(self, peer: str) -> dict[str, str]:
        command = [self.python(peer), "-c", "import json, machine; print(json.dumps(machine.versions()))"]
        return json.loads(subprocess.run(command, env=variables(peer, 1), capture_output=True, check=True).stdout)

    def run(self, peer: str, kind: str, core_count: int | None = None, **job: Any) -> dict[str, Any]:
        """The job is pinned to `core_count` cores, with as many threads. By default it has them all."""
        allowed = cores()[:core_count]
        command = [self.python(peer), "-m", f"peers.{MODULES[peer]}", json.dumps({"kind": kind, **job})]
        env = variables(peer, len(allowed))
        with pinned(allowed):
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=JOB_SECONDS, check=False)
        if done.returncode:
            raise RuntimeError(f"{peer} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
        answer = json.loads(done.stdout.splitlines()[-1])
        self.versions[peer] = answer["versions"]
        return answer["result"]

    def fastest(self, peer: str, kind: str, **job: Any) -> dict[str, Any]:
        """The result with the higher rate, of one core's and of all the cores'."""
        results = [self.run(peer, kind, count, **job) | {"cores": count} for count in sorted({1, len(cores())})]
        return max(results, key=lambda result: result["rate"]) | {"rates_tried": [each["rate"] for each in results]}


if __name__ == "__main__":
    for path in sorted(REQUIREMENTS.glob("*.txt")):
        environment(path.stem)
