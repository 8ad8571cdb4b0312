"""Runs rollcast as a user does."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
ENVS = ROOT / "tests" / "envs.py"
ROLLCAST = str(Path(sys.executable).with_name("rollcast"))


def command(*args, check=0, **options):
    result = subprocess.run([ROLLCAST, *map(str, args)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == check, result.stdout + result.stderr
    return result


def python(source):
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def metrics(run):
    path = Path(run, "metrics.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
