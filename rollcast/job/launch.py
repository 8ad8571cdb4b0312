"""Takes a job from the user's request to its summary: in this process, on a Ray of its own, or on a cluster."""

import os
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rollcast.cluster import job_files
from rollcast.cluster.shipping import code_root, relocate
from rollcast.config.references import for_actors, refuse_during_import
from rollcast.config.settings import CODE_SETTINGS, map_references
from rollcast.data.plan import Plan
from rollcast.display.watcher import Watcher
from rollcast.errors import RollcastError, failures_as_ours
from rollcast.experience.sources import entries_of, gather_experience
from rollcast.job.in_process import InProcessRunner
from rollcast.job.interrupts import Interrupts
from rollcast.job.loop import JobLoop
from rollcast.job.recorder import Recorder
from rollcast.planning import planner, resuming
from rollcast.planning.warm_start import read_warm_start, with_warm_start
from rollcast.results.run_folder import Run, RunFolder, create_run
from rollcast.system.files import CODE, check_unused
from rollcast.system.working_folder import pinned_folder


class Request(NamedTuple):
    values: dict[str, Any]  # the settings that the user gave
    folder: Path | None = None
    address: str | None = None
    resume: bool = False
    own_ray: ExitStack | None = None  # ends a Ray that was started ahead for this request
    same_task: bool = False  # the user's word that a resumed run's env, though given otherwise, is what it was


def launch(request: Request, watcher: Watcher, started: float | None = None) -> tuple[Run, int | None]:
    """The run, and the signal that interrupted it, if one did."""
    refuse_during_import()
    started = started or time.monotonic()
    with failures_as_ours(), pinned_folder(), ExitStack() as stack:
        values, path, address, resume, own_ray, same_task = _placed(request)
        if path and resume:
            values = resuming.settings_of(path, values, same_task)
        elif path:
            check_unused(path)
        entries = entries_of(values.get("experience"))
        values = values | {"experience": [each for each in entries if isinstance(each, str)]}
        values, warm_start = (values, None) if resume else read_warm_start(values)
        source, facts = planner.inspect_env(values, resume)
        experience = gather_experience(entries, facts.spaces)
        on_cluster = values.get("workers") != 0 and own_ray is None and bool(address or _callers_ray())
        code = _code(values, path, resume) if address or (path and resume and (path / CODE).is_dir()) else None
        gpus = _join(stack, address, code) if on_cluster else torch.cuda.device_count()
        plan = planner.make_plan(values, source, facts, gpus, on_cluster, experience)
        plan = resuming.continued(plan, path) if path and resume else with_warm_start(plan, warm_start)

        interrupts = stack.enter_context(Interrupts())
        path = path.resolve() if path and resume else create_run(plan, path, code)
        folder = stack.enter_context(closing(RunFolder(plan, path, code)))
        if job := job_files.job_id():
            job_files.register(job, path)
        recorder = Recorder(folder, watcher, interrupts.request, started)
        if plan.settings.workers != 0:
            plan = _shipped(plan, code if on_cluster else None)
        run = _record(plan, on_cluster, recorder, interrupts, own_ray)
        return run, interrupts.signal


def _record(plan: Plan, on_cluster: bool, recorder: Recorder, interrupts: Interrupts, own_ray: ExitStack | None) -> Run:
    try:
        with failures_as_ours():
            if plan.settings.workers == 0:
                JobLoop(plan, InProcessRunner(plan, recorder), recorder, interrupts).run()
            else:
                with own_ray or ExitStack():
                    _run_on_ray(plan, on_cluster, recorder, interrupts)
    except KeyboardInterrupt:
        recorder.finish("interrupted")
        raise
    except RollcastError as error:
        recorder.finish("failed", str(error))
        raise
    stopped = "interrupted" if interrupts.signal else "stopped" if interrupts.requested() else "finished"
    return recorder.finish("solved" if recorder.tracker.solved else stopped)


def _run_on_ray(plan: Plan, on_cluster: bool, recorder: Recorder, interrupts: Interrupts) -> None:
    import ray  # here, so that a run in one process does without it

    from rollcast.cluster.local_ray import SPARE_CPUS, local_ray
    from rollcast.job.on_ray.placement import ClusterPlacement, Placement
    from rollcast.job.on_ray.runner import RayRunner

    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(local_ray(cpus=(plan.settings.workers or 1) + SPARE_CPUS))
            interrupts.install()
        placement = (ClusterPlacement if on_cluster else Placement)(plan.settings)
        JobLoop(plan, RayRunner(plan, placement, recorder), recorder, interrupts).run()


def _placed(request: Request) -> Request:
    """A Ray job joins its cluster, and keeps its runs under the cluster's root."""
    job = job_files.job_id()
    if job is None:
        return request._replace(folder=request.folder and request.folder.expanduser())
    folder = job_files.locate(request.folder) if request.folder else job_files.new_run(job)
    source = request.values.get("init_from")
    values = request.values | ({"init_from": str(job_files.locate(source))} if source else {})
    if entries := entries_of(values.get("experience")):
        values["experience"] = [_on_cluster(each) if isinstance(each, str) else each for each in entries]
    return request._replace(
        values=values, folder=folder, address=request.address or os.environ["RAY_ADDRESS"], own_ray=None
    )


def _on_cluster(name: str) -> str:
    """A name that is no file of the job's may be another job's."""
    return str(run) if not Path(name).exists() and (run := job_files.locate(name)).exists() else name


def _callers_ray() -> bool:
    """Whether the caller has connected to Ray. A Tune trial is given its CPUs already, and stays on its node."""
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and not ray.util.get_current_placement_group())


def _code(values: dict[str, Any], run: Path | None, resume: bool) -> Path | None:
    """The folder that is shipped to the cluster, and that the run keeps a copy of."""
    if run and resume and (run / CODE).is_dir():
        return (run / CODE).resolve()
    if job_files.has_working_dir():
        return Path.cwd().resolve()
    return code_root(values)


def _join(stack: ExitStack, address: str | None, code: Path | None) -> int:
    """Returns the cluster's GPUs."""
    import ray

    from rollcast.cluster.connection import joined

    if address and not ray.is_initialized():
        stack.enter_context(joined(address, code))
    return int(ray.cluster_resources().get("GPU", 0))


def _shipped(plan: Plan, code: Path | None) -> Plan:
    """The plan for actors that start in a copy of `code`, or without that, in the working folder."""
    named = {name: getattr(plan.settings, name) for name in CODE_SETTINGS}
    moved = map_references(relocate(named, code), for_actors)
    source = for_actors(relocate({"env": plan.env}, code)["env"])
    return plan._replace(settings=plan.settings.model_copy(update=moved), env=source)
