"""What a resumed job takes from its run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollcast.config_file import merge
from rollcast.errors import BadData, UsageError
from rollcast.files import CODE, CONFIG
from rollcast.learner.checkpoints.state import check_identity
from rollcast.learner.checkpoints.store import Store
from rollcast.plan import Plan
from rollcast.references import add_to_path, recall
from rollcast.settings import LIMITS, map_references, read_settings


def settings_of(run: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The run's own settings under those `given`. As for a new run, any limit given replaces all the others."""
    if not (run / CONFIG).is_file():
        raise UsageError(f"{run} is not a run folder: it has no {CONFIG}.")
    if (run / CODE).is_dir():
        add_to_path((run / CODE).resolve())
    saved = map_references(read_settings(run / CONFIG), recall)
    if any(given.get(limit) is not None for limit in LIMITS):
        saved |= dict.fromkeys(LIMITS)
    if saved["workers"] == 0:
        for name in ("hang_seconds", "evaluators"):  # they were not fitted to the env, since nothing read them
            saved.pop(name, None)
    return merge(saved, given)


def continued(plan: Plan, run: Path) -> Plan:
    """Checks that there is something to go on from, before any process is started."""
    store, problems = Store(run), []
    if not plan.settings.checkpoint_seconds:
        raise UsageError("A run cannot be resumed with checkpoint_seconds off.")
    for number in store.numbers():
        try:
            checkpoint = store.read_state(number)
        except BadData as error:
            problems.append(str(error))
            continue
        check_identity(plan, checkpoint)
        return plan._replace(epoch=store.numbers()[0] + 1, seconds_before=checkpoint.facts["clock"]["train_seconds"])
    raise UsageError(
        f"{run} has no checkpoint that can be loaded{': ' if problems else ''}{'; '.join(problems)}. "
        f"To start a new run from its policy, train with --set init_from={run}."
    )
