"""Makes replay sound again when some of its rows could not be loaded, or were stored without their episodes."""

from collections.abc import Sequence

import numpy as np

from rollcast.learner.chains import trace_back
from rollcast.learner.checkpoints.store import Segment
from rollcast.learner.learner import Learner
from rollcast.learner.replay import Replay


def missing_rows(segments: Sequence[Segment], held: range) -> np.ndarray:
    """The serial numbers in `held` that no segment has."""
    missing = np.ones(len(held), bool)
    for segment in segments:
        start = segment.first - held.start
        missing[max(0, start) : max(0, start + segment.rows)] = False
    return held.start + np.flatnonzero(missing)


def cut_chains(replay: Replay, held: range, missing: np.ndarray) -> np.ndarray:
    """Makes each missing row point to itself, and each step that needs one. Returns those steps' serial numbers.

    A step needs the row that it led to, and the earlier rows whose frames are stacked with its own.
    """
    serials = np.arange(held.start, held.stop)
    places = replay.place(serials)
    absent = np.zeros(len(replay.next), bool)
    absent[replay.place(missing)] = True
    unreadable = absent.copy()
    for _ in range(replay.obs_spec.frames - 1):
        unreadable |= unreadable[replay.columns["previous"].numpy(force=True)]
    following = replay.pointers(serials)
    cut = serials[(unreadable[places] | absent[following]) & ~absent[places] & (following != places)]
    ends = np.concatenate([missing, cut])
    replay.set_pointers(ends, replay.place(ends))
    return cut


def number_episodes(replay: Replay, rows: range) -> None:
    """For rows that were stored without their episode and their place in it. Each chain counts as an episode."""
    serials = np.arange(rows.start, rows.stop)
    following = (replay.pointers(serials) - rows.start) % replay.capacity
    start, distance = trace_back(np.where(following < len(rows), following, serials - rows.start))
    replay.write_rows(rows.start, {"episode": rows.start + start, "episode_step": distance})


def stop_drawing(learner: Learner, serials: np.ndarray) -> None:
    """Takes these rows' priorities away. If less than a warm-up is left, training waits for the rest to come in."""
    priorities, pacer = learner.replay.priorities, learner.pacer
    priorities.enter(learner.replay.place(serials), np.zeros(len(serials), bool))
    shortfall = learner.settings.warmup_steps - int(priorities.values.count_nonzero())
    pacer.warmup_steps = max(pacer.warmup_steps, pacer.steps + shortfall)
