"""The `rollcast` command. Heavy imports wait inside the commands, so that `--help` answers at once."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from rollcast.errors import RollcastError, UsageError

app = typer.Typer(
    help="Distributed off-policy reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _flag(metavar: str, description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=description, show_default=False)


# The flags that are settings are taken as text, and read by the same rules as --set and a config file.
@app.command()
def train(
    env: Annotated[
        str | None, typer.Argument(metavar="ENV", help="A Gymnasium id, module:EnvId, or path/to/file.py:Name.")
    ] = None,
    config: Annotated[Path | None, _flag("FILE", "A YAML file of settings. Flags override it.")] = None,
    algo: Annotated[str | None, _flag("NAME", "By default dqn for Discrete actions, and ddpg for Box.")] = None,
    exploration: Annotated[str | None, _flag("NAME", "A strategy, or your own file.py:Class.")] = None,
    workers: Annotated[str | None, _flag("N", "Ray workers. 0 runs everything in this process.")] = None,
    device: Annotated[str | None, _flag("auto|cpu|cuda", "Where the learner runs.")] = None,
    steps: Annotated[str | None, _flag("N", "Stop after this many env steps.")] = None,
    stop_return: Annotated[str | None, _flag("R", "Stop when the greedy policy's mean return reaches this.")] = None,
    max_seconds: Annotated[str | None, _flag("S", "Stop after this much training time.")] = None,
    seed: Annotated[str | None, _flag("N", "By default a random one, which is recorded.")] = None,
    gamma: Annotated[str | None, _flag("G", "The discount.")] = None,
    n_step: Annotated[str | None, _flag("N", "Steps of real reward before bootstrapping.")] = None,
    out: Annotated[Path | None, _flag("DIR", "The run folder. By default a new one under runs/.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting. Can be repeated.")
    ] = None,
) -> None:
    """Train a policy. With no limit given, stop at the env's reward threshold, or after 1,000,000 steps."""
    started = time.monotonic()
    from rollcast.config_file import parse_assignments
    from rollcast.settings import gather, parse_settings

    numbers = {
        "workers": workers,
        "steps": steps,
        "stop_return": stop_return,
        "max_seconds": max_seconds,
        "seed": seed,
        "gamma": gamma,
        "n_step": n_step,
    }
    names = {"algo": algo, "exploration": exploration, "device": device}
    flags = [f"{name}={text}" for name, text in numbers.items() if text is not None]
    given = parse_assignments([*(assignments or []), *flags]) | {name: text for name, text in names.items() if text}
    values = gather(env, config, given)
    parse_settings(values)  # a slip is reported before torch takes its seconds to import

    from rollcast.cli.progress import Progress
    from rollcast.job.training import run_job

    with Progress() as progress:
        run, interruption = run_job(values, out, progress, started)
    progress.on_end(run)
    if interruption:
        raise typer.Exit(128 + interruption)


@app.command()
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


def main() -> None:
    try:
        app(prog_name="rollcast")
    except RollcastError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
