"""`rollcast.train`."""

import os
import signal
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollcast.errors import RollcastError, RunFailed
from rollcast.job.in_process import run_in_process
from rollcast.job.interrupts import Interrupts
from rollcast.job.planning import make_plan
from rollcast.job.recorder import Recorder, Watcher
from rollcast.job.run_folder import Run, RunFolder, check_unused
from rollcast.references import Reference
from rollcast.settings import gather

PathLike = str | os.PathLike[str]


def train(
    env: Reference | None = None, *, config: PathLike | None = None, out: PathLike | None = None, **settings: Any
) -> Run:
    """Trains until a limit is reached. Any setting is a keyword, and overrides the `config` file.

    Raises UsageError for a mistake in the settings, and RunFailed if the run cannot go on. After Ctrl-C or SIGTERM
    the policy is saved, and the signal then has its usual effect.
    """
    run, interruption = run_job(gather(env, config, settings), out)
    if interruption:
        signal.raise_signal(interruption)
    return run


def run_job(
    values: Mapping[str, Any], out: PathLike | None, watcher: Watcher | None = None, started: float | None = None
) -> tuple[Run, int | None]:
    """The run, and the signal that interrupted it, if one did."""
    started = started or time.monotonic()
    folder = Path(out).expanduser() if out else None
    if folder:
        check_unused(folder)
    try:
        plan = make_plan(values)
    except RollcastError:
        raise
    except Exception as error:
        raise _failure(error) from error
    with Interrupts() as interrupts:
        recorder = Recorder(RunFolder(plan, folder), watcher, started)
        try:
            if plan.settings.workers == 0:
                run_in_process(plan, recorder, interrupts)
            else:
                from rollcast.job.supervisor import run_on_ray  # not imported by a run that needs no Ray

                run_on_ray(plan, recorder, interrupts)
        except KeyboardInterrupt:
            recorder.finish("interrupted")
            raise
        except RollcastError as error:
            recorder.finish("failed", str(error))
            raise
        except Exception as error:
            recorder.finish("failed", str(failure := _failure(error)))
            raise failure from error
        status = "solved" if recorder.judge.solved else "interrupted" if interrupts.requested() else "finished"
        return recorder.finish(status), interrupts.signal


def _failure(error: Exception) -> RunFailed:
    return RunFailed("".join(traceback.format_exception(error)).rstrip())
