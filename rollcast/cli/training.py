"""`train` and `resume`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from rollcast.cli.options import EVERY_FLAG, Config, Env, flag, with_settings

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
    parse_settings(values)  # a slip is reported before torch takes its seconds to import
    _launch(values, out, address, False)


@with_settings("steps", "max_seconds", "stop_return", "workers", "device", "checkpoint_seconds")
def resume(
    settings: dict[str, Any],
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    address: Address = None,
) -> None:
    """Go on from a run's newest checkpoint. Any limit given replaces the run's own limits."""
    _launch(settings, run, address, True)


def _launch(*request: Any) -> None:
    started = time.monotonic()
    from rollcast.cli.progress import Progress
    from rollcast.job.launch import Request, launch

    with Progress() as progress:
        run, interruption = launch(Request(*request), progress, started)
    progress.on_end(run)
    if interruption:
        raise typer.Exit(128 + interruption)
