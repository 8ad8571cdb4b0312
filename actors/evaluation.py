"""What an evaluation asks for and gives back, whichever envs play it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from rollcast.actors.envs.infos import EpisodeInfo
from rollcast.policies.state import State


class Request(NamedTuple):
    """Greedy episodes on frozen weights. An episode's seed follows from its series and its number."""

    state: State  # with none, the run's controller plays
    series: int
    numbers: range
    seed: int  # that all series follow from
    most_at_once: int | None = None  # of a pool's instances


class Episode(NamedTuple):
    reward: float  # the env's own, summed
    length: int
    capped: bool = False  # whether it was cut at `eval_max_steps`
    info: EpisodeInfo = {}  # noqa: RUF012


@dataclass
class Results:
    episodes: dict[int, Episode] = field(default_factory=dict)  # by number
    given_up: bool = False  # whether the rest will not come, because the env keeps failing


class Evaluator(Protocol):
    @property
    def width(self) -> int:
        """The episodes that it plays at once."""

    def begin(self, request: Request | None) -> None:
        """Drops any request that is under way."""

    def play_on(self, pause: Callable[[], bool]) -> None:
        """Plays until the request is done, or `pause` says to stop for now."""

    def take_results(self) -> Results:
        """Those that have come since the last call."""

    def close(self) -> None: ...


def unbroken(episodes: dict[int, Episode], numbers: range) -> dict[int, Episode]:
    """Those before the first that is missing. Taking whichever ended first would favour short episodes."""
    count = next((place for place, number in enumerate(numbers) if number not in episodes), len(numbers))
    return {number: episodes[number] for number in numbers[:count]}
