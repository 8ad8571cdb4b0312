"""How a peer's module is called: a job as JSON in its one argument, and the result as the last line that it prints."""

import json
import sys
from collections.abc import Callable

from machine import versions


def serve(*kinds: Callable[..., dict]) -> None:
    """The job's `kind` names one of these functions, and its other keys are that function's arguments."""
    job = json.loads(sys.argv[1])
    result = {kind.__name__: kind for kind in kinds}[job.pop("kind")](**job)
    print("\n" + json.dumps({"result": result, "versions": versions()}), flush=True)
