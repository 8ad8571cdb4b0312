"""What a resumed job takes from its run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollcast.config_file import merge
from rollcast.errors import UsageError
from rollcast.files import CODE, config_of
from rollcast.learner.checkpoints.identity import check_identity
from rollcast.learner.checkpoints.store import Store
from rollcast.parsing import read_settings
from rollcast.plan import Plan
from rollcast.references import add_to_path, recall
from rollcast.settings import LIMITS, map_references


def settings_of(run: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The run's own settings under those `given`. As for a new run, any limit given replaces all the others."""
    if (run / CODE).is_dir():
        add_to_path((run / CODE).resolve())
    saved = map_references(read_settings(config_of(run)), recall)
    if any(given.get(limit) is not None for limit in LIMITS):
        saved |= dict.fromkeys(LIMITS)
    if saved["workers"] == 0:
        for name in ("hang_seconds", "evaluators"):  # they were not fitted to the env, since nothing read them
            saved.pop(name, None)
    return merge(saved, given)


def continued(plan: Plan, run: Path) -> Plan:
    """Checks that there is something to go on from, before any process is started."""
    if not plan.settings.checkpoint_seconds:
        raise UsageError("A run cannot be resumed with checkpoint_seconds off.")
    store = Store(run)
    checkpoint, problems = store.newest_good(lambda each: check_identity(plan, each))
    if checkpoint:
        return plan._replace(epoch=store.numbers()[0] + 1, seconds_before=checkpoint.facts["clock"]["train_seconds"])
    raise UsageError(
        f"{run} has no checkpoint that can be loaded{': ' if problems else ''}{'; '.join(problems)}. "
        f"To start a new run from its policy, train with --set init_from={run}."
    )
