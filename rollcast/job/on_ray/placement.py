"""Where a job's actors go: all on this machine, or over a cluster."""

import secrets
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rollcast.actors.worker import Assignment, Role
from rollcast.cluster import shares
from rollcast.config.settings import Settings
from rollcast.data.plan import Plan
from rollcast.job.on_ray import roles

LEARNER_RESOURCE = "learner"  # a node that is meant for learners declares how many it takes
GPU_SHARE = 0.25
LEARNER_THREADS = 8  # for calls; several of them wait for long
WORKER_THREADS = 3


class Placement:
    """This machine. Nothing is reserved, so every worker asked for is started."""

    local = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.beside_us: dict[str, Any] = {"num_cpus": 0, "scheduling_strategy": here}
        self.gpu = {"num_gpus": GPU_SHARE} if settings.device == "cuda" else {}
        self.worker_place, self.learner_needs = self.beside_us, "a start"

    def start_learner(self, *args: Any) -> Any:
        return _start(roles.Learner, self._learner_options() | {"max_concurrency": LEARNER_THREADS}, *args)

    def start_worker(self, plan: Plan, serial: int, role: Role, assignment: Assignment) -> Any:
        kind, place = (roles.Worker, self.worker_place) if role == "worker" else (roles.Evaluator, self.beside_us)
        return _start(
            kind, place | {"max_concurrency": WORKER_THREADS}, plan._replace(experience=None), serial, role, assignment
        )

    def allowance(self, wanted: int | None, starved: bool) -> int:
        """How many workers the job may have now. `starved` says that the learner is waiting for steps."""
        return wanted or 1

    def leave(self) -> None:
        """Called once the job's actors are gone."""

    def _learner_options(self) -> dict[str, Any]:
        return self.beside_us | self.gpu


class ClusterPlacement(Placement):
    """Workers reserve CPUs, within the job's fair share of them."""

    local = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.job = f"{int(time.time())}-{secrets.token_hex(4)}"  # older jobs sort first
        self._requests: list[ray.ObjectRef] = []
        self._learners = 0
        self.worker_place = {"num_cpus": settings.worker_cpus, "scheduling_strategy": "SPREAD"}
        if ray.cluster_resources().get(LEARNER_RESOURCE) and not self.gpu:
            self._learner_place: dict[str, Any] = {"num_cpus": 0, "resources": {LEARNER_RESOURCE: 1}}
            self.learner_needs = f"a node with a free `{LEARNER_RESOURCE}` resource"
        elif self.gpu:
            self._learner_place = {"num_cpus": 0, **self.gpu}
            self.learner_needs = f"a node with {GPU_SHARE:g} of a GPU free"
        else:
            self._learner_place = self.beside_us

    def allowance(self, wanted: int | None, starved: bool) -> int:
        allowed = shares.claim(self.job, shares.Claim(self.settings.worker_cpus, wanted))
        self._ask_autoscaler(wanted - allowed if wanted else max(1, allowed // 2) if starved or not allowed else 0)
        return allowed

    def leave(self) -> None:
        self._ask_autoscaler(0)
        shares.withdraw(self.job)

    def _learner_options(self) -> dict[str, Any]:
        self._learners += 1
        return self._learner_place | {"name": f"{self.job}/{self._learners}", "namespace": shares.NAMESPACE}

    def _ask_autoscaler(self, workers: int) -> None:
        """An autoscaler answers only what is pending. Empty tasks are pending, yet take no CPU from another job."""
        if self._requests:
            _, self._requests = ray.wait(self._requests, num_returns=len(self._requests), timeout=0)
        while len(self._requests) > workers:
            ray.cancel(self._requests.pop())
        while len(self._requests) < workers:
            self._requests.append(_room_for_a_worker.options(num_cpus=self.settings.worker_cpus).remote())


@ray.remote
def _room_for_a_worker() -> None:
    pass


def _start(role: type, options: dict[str, Any], *args: Any) -> Any:
    return ray.remote(role).options(**options).remote(*args)
