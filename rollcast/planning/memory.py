"""What a run needs of a machine's memory."""

import torch

from rollcast.config.settings import Settings
from rollcast.data.fragments import Fragments
from rollcast.data.schema import Schema
from rollcast.errors import UsageError
from rollcast.learner.learner import GPU_REPLAY_SHARE
from rollcast.learner.replay import replay_bytes, row_bytes
from rollcast.system.resources import available_bytes, machine_bytes

OVERHEAD_BYTES = 1_500_000_000  # Python, torch and Ray, for a learner and one worker
WORKER_BYTES = 350_000_000


def workers_beside_replay() -> int:
    """The most that a default may start: replay may take half of the memory."""
    return 1 + max(0, machine_bytes() // 2 - OVERHEAD_BYTES) // WORKER_BYTES


def room_for_simulators() -> int:
    """Half of what a learner and a worker leave free. The rest is for replay."""
    free = available_bytes()
    return max(free - OVERHEAD_BYTES, free // 4) // 2


def check_memory(settings: Settings, schema: Schema, experience: Fragments | None) -> None:
    needed, memory = replay_bytes(settings, schema, experience), machine_bytes()
    room = max(memory - OVERHEAD_BYTES, memory // 4)
    if needed > room and settings.device == "cuda":
        room = max(room, int(GPU_REPLAY_SHARE * torch.cuda.get_device_properties(0).total_memory))
    if needed > room:
        fitting = float(f"{0.8 * room / row_bytes(schema):.2g}")
        raise UsageError(
            f"Replay would take {needed / 1e9:.1f} GB, and the learner's machine has {memory / 1e9:.1f} GB in all. "
            f"Set capacity_steps to {fitting:.0f} or less."
        )
