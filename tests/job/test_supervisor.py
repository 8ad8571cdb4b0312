"""Whole runs through real Ray and real sockets."""

import ipaddress
import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollcast
from rollcast.learner.checkpoints.store import Store
from tests.commands import ENVS, ROLLCAST, command, metrics, python, summary

# Every Python process of the run loads this. It notes each address that is looked up, and stops any outside one.
GUARD = """
import os, sys

def audit(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        with open(os.environ["GUARD_LOG"], "a") as log:
            print("outside", host, file=log)
        raise OSError("blocked by the test")

with open(os.environ["GUARD_LOG"], "a") as log:
    print("guarded", file=log)
sys.addaudithook(audit)
"""


def marked_processes(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark:
                found.append(process)
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_local_run_stays_on_loopback_and_ends_cleanly_on_a_signal(tmp_path, number):
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard/sitecustomize.py").write_text(GUARD)
    mark, log = uuid.uuid4().hex, tmp_path / "guard.log"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "guard"), "GUARD_LOG": str(log), "TEST_MARK": mark}
    arguments = [ROLLCAST, "train", "Pendulum-v1", "--workers", "2", "--out", "run", "--max-seconds", "120"]
    with subprocess.Popen(arguments, env=environment, start_new_session=True, stderr=subprocess.PIPE) as run:
        while not any(row["updates"] and row["workers"] == 2 for row in metrics("run")):
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.1)
        family = psutil.Process(run.pid).children(recursive=True)
        sockets = [each for process in [psutil.Process(run.pid), *family] for each in process.net_connections()]
        os.killpg(run.pid, number)  # as a terminal and `timeout` do
        assert b"Traceback" not in run.communicate()[1]
    assert run.returncode == 128 + number

    addresses = {ipaddress.ip_address(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end}
    assert addresses
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)
    assert set(log.read_text().splitlines()) == {"guarded"}
    assert len(log.read_text().splitlines()) > 4

    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert not marked_processes(mark)
    assert summary("run")["status"] == "interrupted"
    store = Store(tmp_path / "run")
    assert store.read_state(store.numbers()[0]).facts["pacer"]["steps"] == summary("run")["env_steps"]
    assert rollcast.load_policy("run", "last").normalizer.parts[0].mean.any()
    assert rollcast.load_policy("run", "best").act([1, 0, 0]).shape == (1,)


def test_cartpole_is_solved_and_the_run_folder_is_whole():
    output = command("train", "CartPole-v1", "--seed", 0, "--out", "run").stdout
    for word in ("return", "steps/s", "updates/s", "replay ratio", "weight lag", "device", "bottleneck"):
        assert word in output
    assert "\x1b" not in output
    result, last = summary("run"), metrics("run")[-1]
    assert (result["status"], result["eval_return"] > 400) == ("solved", True)
    assert f"Best policy, from step {result['best_env_steps']:,}" in output
    assert result["last_eval_episodes"] >= 20
    assert 0 < result["train_seconds"] < result["total_seconds"]
    assert (last["env_steps"], last["updates"]) == (result["env_steps"], result["updates"])
    assert {"loss", "q_mean", "exploration/0", "episode_return"} <= set(
        EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    )
    assert json.loads(command("evaluate", "run", "--episodes", 50, "--json").stdout)["mean_return"] > 400


def test_a_fault_that_keeps_recurring_ends_the_run_with_the_envs_traceback():
    error = command("train", f"{ENVS}:Raises", "--out", "run", "--set", "fault_limit=2", check=1).stderr
    assert "in pay" in error
    assert "ZeroDivisionError: the simulator broke" in error
    assert summary("run")["status"] == "failed"


def test_python_can_train_twice_on_envs_that_only_it_knows():
    source = """
import os, gymnasium, rollcast
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    def reset(self, **options):
        assert os.environ["HOME"] == home
        return super().reset(**options)

home = os.environ["HOME"]
gymnasium.register("Mine-v0", Mine, max_episode_steps=50)
for env in ("Mine-v0", lambda: Mine()):
    run = rollcast.train(env, steps=1500, workers=1)
    print("steps", run.summary["env_steps"] >= 1500)
print("steps", rollcast.resume(run.path, steps=2500, workers=0).summary["env_steps"] >= 2500)
"""
    assert [line for line in python(source).splitlines() if line.startswith("steps")] == ["steps True"] * 3
