"""What runs in a simulator's own process: one instance of the env, which does as its pool says."""

import atexit
import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rollcast.actors.envs.infos import EpisodeInfo
from rollcast.actors.envs.instance import EnvInstance, check_values, seed_globals
from rollcast.actors.envs.recipe import EnvRecipe
from rollcast.actors.envs.restarts import EnvFault
from rollcast.data.fragments import Fragments
from rollcast.system.working_folder import pinned_folder

UNREADABLE = "unreadable"  # a kind of fault


class Reset(NamedTuple):
    """Answered with the first observation."""

    recipe: EnvRecipe | None  # the env that is wanted; the pool does not send it on
    seed: int | None


class Act(NamedTuple):
    """Answered with a Transition."""

    action: Any  # in the env's units
    last: bool = False  # whether the episode will be given up after this step


class Transition(NamedTuple):
    obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    info: EpisodeInfo | None  # with an episode's last step
    hindsight: Fragments | None = None


class Interrupted(BaseException):
    """Ends a step that goes on after the order to close, so that the env can still hand back what it holds."""


def main(commands: int, output: int) -> NoReturn:
    """The first message is the pool's surroundings, and the second a function to call with the connection."""
    connection = Connection(commands)
    try:
        _take_over(output)
        sys.path[:], sys.argv[:], folder = connection.recv()
        os.chdir(folder)
        with pinned_folder():
            _load(connection)(connection)
    except BaseException as error:
        with suppress(OSError):
            connection.send(EnvFault.of(error))
    finally:
        _exit()


def serve(recipe: EnvRecipe, index: int, connection: Connection) -> None:
    with closing(recipe.build(index)) as env, interruptible():
        instance = EnvInstance(env, recipe.hindsight)
        while True:
            try:
                command = connection.recv()
            except (EOFError, ConnectionError):  # the order to close
                return
            try:
                answer = _answer(instance, command)
            except (Exception, SystemExit) as error:
                answer = EnvFault.of(error)  # said before closing, which may fail or hang as well
            connection.send(answer)


def _load(connection: Connection) -> Any:
    try:
        return pickle.loads(connection.recv_bytes())
    except (ImportError, AttributeError) as error:
        connection.send(EnvFault(UNREADABLE, f"The env cannot be found from another process: {error}."))
        _exit()


def _answer(instance: EnvInstance, command: Reset | Act) -> Any:
    if isinstance(command, Reset):
        if command.seed is not None:
            seed_globals(command.seed)
        instance.info.take()
        check_values(instance.spec, obs := instance.reset(command.seed))
        return obs
    obs, reward, terminated, truncated = instance.step(command.action)
    check_values(instance.spec, obs := np.asarray(obs), reward)
    info = instance.info.take() if terminated or truncated or command.last else None
    hindsight = instance.relabeller.take() if instance.relabeller else None
    return Transition(obs, float(reward), bool(terminated), bool(truncated), info, hindsight)


def _take_over(output: int) -> None:
    os.setsid()  # its own process group, so that all that the env starts can be ended with it
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)
    np.random.seed()  # or every fork would draw the same numbers
    signal.signal(signal.SIGTERM, lambda *_: None)  # the programs that the env starts would inherit SIG_IGN


def _interrupt(*_: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Interrupted


@contextmanager
def interruptible() -> Iterator[None]:
    """Not for building or closing an env: one that is left half built can never be closed."""
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _exit() -> NoReturn:
    """As Python would, with the env's `atexit` functions, but without returning into the launcher's code."""
    with suppress(BaseException):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        atexit._run_exitfuncs()
        sys.stdout.flush()
    os._exit(0)
