"""The actors of a local Ray are forks of one process that has imported torch."""

import os
import random
import resource
import socket
import sys

import numpy as np
import psutil
import pytest
import ray

import rollcast
from rollcast.cluster import fork_request

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray starts its actors itself")


def test_actors_are_forked_unless_they_have_a_runtime_env_or_the_server_has_died(request):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits))
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))

    @ray.remote(num_cpus=0)
    class Probe:
        def facts(self):
            torch = sys.modules.get("torch")
            numbers = (random.random(), np.random.random(), torch and torch.rand(()).item())
            return {
                "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
                "forked": bool(torch),
                "parent": os.getppid(),
                "numbers": numbers,
                "mark": os.getenv("MARK"),
            }

    def facts(**options):
        actor = Probe.options(**options).remote()
        return ray.get(actor.facts.remote(), timeout=50)

    with rollcast.local_ray(1):
        one, other = facts(), facts()
        assert one["forked"] and other["forked"]
        assert one["files"] > 512
        assert one["parent"] == other["parent"]
        assert not set(one["numbers"]) & set(other["numbers"])

        own = facts(runtime_env={"env_vars": {"MARK": "set"}})
        assert (own["forked"], own["mark"]) == (False, "set")

        server = psutil.Process(one["parent"])
        assert server.num_threads() == 1
        server.kill()
        assert not all(facts()["forked"] for _ in range(3))  # Ray may have had some ready


def test_a_server_that_is_slow_to_answer_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv(fork_request.SOCKET_VARIABLE, "forks")
    monkeypatch.setattr(fork_request, "PATIENCE_SECONDS", 0.05)
    with socket.create_server("forks", family=socket.AF_UNIX):
        assert not fork_request.is_taken(["worker.py"])
