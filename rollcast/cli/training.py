"""`train` and `resume`."""

import gc
import os
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from rollcast.cli.options import EVERY_FLAG, Config, Env, flag, with_settings
from rollcast.collector import collector_paused
from rollcast.errors import failures_as_ours
from rollcast.job.cluster.desk import job_id

LIKELY_WORKERS = 8  # at most; Ray readies this many processes, and starts more on demand

Address = Annotated[str | None, flag("RAY", "Join the Ray cluster at HOST:6379, or `auto`, from one of its nodes.")]


@with_settings(*EVERY_FLAG)
def train(
    settings: dict[str, Any],
    env: Env = None,
    config: Config = None,
    out: Annotated[Path | None, flag("DIR", "The run folder. By default a new one under runs/.")] = None,
    address: Address = None,
) -> None:
    """Train a policy. With no limit given, stop at the env's reward threshold, or after 1,000,000 steps."""
    from rollcast.settings import gather, parse_settings

    values = gather(env, config, settings)
    workers = parse_settings(values).workers  # a slip is reported before torch takes its seconds to import
    own_ray = not (address or job_id() or workers == 0)
    _launch(values, out, address, ray_cpus=_ray_cpus(workers) if own_ray else 0)


@with_settings("steps", "max_seconds", "stop_return", "workers", "device", "checkpoint_seconds")
def resume(
    settings: dict[str, Any],
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    address: Address = None,
) -> None:
    """Go on from a run's newest checkpoint. Any limit given replaces the run's own limits."""
    _launch(settings, run, address, resume=True)


def _launch(
    values: dict[str, Any], folder: Path | None, address: str | None, resume: bool = False, ray_cpus: int = 0
) -> None:
    """With `ray_cpus`, Ray is started ahead of planning, so that torch is imported while it comes up."""
    started = time.monotonic()
    with ExitStack() as stack:
        if ray_cpus:
            with collector_paused(), failures_as_ours():
                from rollcast.job.supervision.embedded_ray import local_ray

                stack.enter_context(local_ray(ray_cpus, meanwhile=_import_the_rest))
        _import_the_rest()
        from rollcast.cli.progress import Progress
        from rollcast.job.launch import Request, launch

        with Progress() as progress:
            run, interruption = launch(Request(values, folder, address, resume, bool(ray_cpus)), progress, started)
    progress.on_end(run)
    if interruption:
        raise typer.Exit(128 + interruption)


def _ray_cpus(workers: int | None) -> int:
    return (workers or min(max(1, (os.cpu_count() or 1) - 1), LIKELY_WORKERS)) + 2


def _import_the_rest() -> None:
    with collector_paused():
        import_module("rollcast.job.launch")
        gc.freeze()  # spares half a second at exit
