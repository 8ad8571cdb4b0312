"""The commands that read a run folder."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Greedy episodes to play.")] = 20,
    which: Annotated[str, typer.Option(metavar="best|last", help="The policy to score.")] = "best",
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="By default, fresh episodes.")] = None,
    env: Annotated[str | None, typer.Option("--env", metavar="ENV", help="If the run's env has moved.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Score a run's policy. This imports the env that the run names."""
    from contextlib import redirect_stdout

    from rollcast.job.scoring import evaluate_run

    with redirect_stdout(sys.stderr):  # an env's own prints would spoil the JSON
        result = evaluate_run(run, episodes, which, seed, env)
    if as_json:
        print(json.dumps(result))
        return
    print(
        "Mean return {mean_return:.6g} over {episodes} episodes "
        "(standard deviation {std_return:.4g}, from {min_return:.6g} to {max_return:.6g}).".format(**result)
    )
    if result["capped_episodes"]:
        print(f"{result['capped_episodes']} of them had not ended at the run's eval_max_steps, and were cut there.")
