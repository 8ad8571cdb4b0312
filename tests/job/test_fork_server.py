"""The actors of a local Ray are forks of one process that has imported torch."""

import os
import random
import sys

import numpy as np
import psutil
import pytest
import ray

import rollcast

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray starts its actors itself")


def test_actors_are_forked_unless_they_have_a_runtime_env_or_the_server_has_died():
    @ray.remote(num_cpus=0)
    class Probe:
        def facts(self):
            torch = sys.modules.get("torch")
            numbers = (random.random(), np.random.random(), torch and torch.rand(()).item())
            return {"forked": bool(torch), "parent": os.getppid(), "numbers": numbers, "mark": os.getenv("MARK")}

    def facts(**options):
        actor = Probe.options(**options).remote()
        return ray.get(actor.facts.remote(), timeout=50)

    with rollcast.local_ray(1):
        one, other = facts(), facts()
        assert one["forked"] and other["forked"]
        assert one["parent"] == other["parent"]
        assert not set(one["numbers"]) & set(other["numbers"])

        own = facts(runtime_env={"env_vars": {"MARK": "set"}})
        assert (own["forked"], own["mark"]) == (False, "set")

        server = psutil.Process(one["parent"])
        assert server.num_threads() == 1
        server.kill()
        assert not all(facts()["forked"] for _ in range(3))  # Ray may have had some ready
