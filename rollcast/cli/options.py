"""The flags that stand for settings, shared by the commands that take them."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rollcast.system.working_folder import pinned_folder

_NAMES = {
    "algo": ("NAME", "An algorithm, or your own file.py:Class. By default dqn, or for Box actions ddpg or sac."),
    "exploration": ("NAME", "A strategy, or your own file.py:Class."),
    "recipe": ("quick|frugal", "The least time, or the fewest env steps. By default frugal for a slow env."),
    "controller": ("FILE.py:NAME", "Your own controller, to start from and be compared with."),
    "experience": ("RUN|DATASET", "An earlier run or a Minari dataset, to train on too."),
    "device": ("auto|cpu|cuda", "Where the learner runs."),
}
_NUMBERS = {
    "workers": ("N", "Ray workers. 0 runs everything in this process."),
    "max_envs": ("N", "The most instances of the env that may be alive at once."),
    "steps": ("N", "Stop when the run has this many env steps."),
    "stop_return": ("R", "Stop when the greedy policy's mean return reaches this."),
    "max_seconds": ("S", "Stop after this much training time."),
    "seed": ("N", "By default a random one, which is recorded."),
    "gamma": ("G", "The discount."),
    "n_step": ("N", "Steps of real reward before bootstrapping."),
    "checkpoint_seconds": ("S", "Time between checkpoints."),
}
EVERY_FLAG = (*_NAMES, *_NUMBERS)

Command = Callable[..., None]


def flag(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description, show_default=False)


Env = Annotated[
    str | None, typer.Argument(metavar="ENV", help="A Gymnasium id, module:EnvId, or path/to/file.py:Name.")
]
Config = Annotated[str | None, flag("FILE", "A YAML file of settings. Flags override it.")]
SameTask = Annotated[
    bool, typer.Option("--same-task", help="Resume though the env is given otherwise, as with another path or port.")
]


def with_pinned_paths(command: Command) -> Command:
    """For a command that builds an env, which may change the working folder."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        paths = {name: value.expanduser().absolute() for name, value in options.items() if isinstance(value, Path)}
        with pinned_folder():
            command(**options | paths)

    return wrapper


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Gives a command these flags, and --set. It gets their values as its `settings` parameter.

    Numbers are read by the same rules as in a config file, so `--steps 1e6` works.
    """

    def parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(assignments: list[str] | None, **options: Any) -> None:
            from rollcast.config.yaml_files import parse_assignments

            given = {name: text for name in names if (text := options.pop(name)) is not None}
            numbers = [f"{name}={given.pop(name)}" for name in _NUMBERS if name in given]
            command(settings=parse_assignments([*(assignments or []), *numbers]) | given, **options)

        parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        parameters += [parameter(name, str | None, flag(*(_NAMES | _NUMBERS)[name])) for name in names]
        parameters.append(
            parameter("assignments", list[str] | None, flag("KEY=VALUE", "Any setting; repeatable.", "--set"))
        )
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate
