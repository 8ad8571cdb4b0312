"""What a checkpoint must have in common with a run that loads it."""

import json
from typing import Any

from rollcast.data.plan import Plan
from rollcast.errors import UsageError
from rollcast.learner.checkpoints.store import Checkpoint
from rollcast.learner.replay import experience_rows
from rollcast.policies.spaces import Spaces


def identity(plan: Plan) -> dict[str, Any]:
    settings = plan.settings
    return {
        "env": plan.env_name,
        "spaces": json.dumps(plan.spaces.to_plain()),
        "algo": settings.algo_name,
        "extras": json.dumps(plan.extras, sort_keys=True),
        "experience_rows": experience_rows(plan.experience),
        **{name: getattr(settings, name) for name in ("seed", "capacity_steps")},
    }


def check_identity(plan: Plan, checkpoint: Checkpoint) -> None:
    stored = {"extras": "{}", "experience_rows": 0} | checkpoint.facts["identity"]
    if Spaces.from_plain(json.loads(stored["spaces"])) == plan.spaces:  # an older run's have fewer fields
        stored["spaces"] = identity(plan)["spaces"]
    for name, ours in identity(plan).items():
        if (theirs := stored[name]) != ours:
            raise UsageError(f"The checkpoint is of another run: its {name} is {theirs}, and this run's is {ours}.")
