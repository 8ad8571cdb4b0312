"""A run's metrics, as JSON lines and as TensorBoard events."""

import json
import math
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rollcast.files import METRICS


def read_metrics(run: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each whole row, with the offset of its end."""
    end = 0
    with (run / METRICS).open("rb") as file:
        for line in file:
            end += len(line)
            with suppress(ValueError):  # a power cut can leave a hole
                if line.endswith(b"\n"):
                    yield json.loads(line), end


class _Appender:
    """Writes each piece whole or not at all, so that a full disk leaves the file readable."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("ab", buffering=0)

    def write(self, data: bytes) -> None:
        size = self.file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self.file.write(data) :]
        except OSError:
            self.file.truncate(size)
            raise


class MetricsLog:
    def __init__(self, run: Path) -> None:
        self.run = run
        self._lines = _Appender(run / METRICS)
        (run / "tensorboard").mkdir(exist_ok=True)
        self._events = _Appender(run / "tensorboard" / f"events.out.tfevents.{time.time_ns()}.{socket.gethostname()}")
        self._write_event(file_version="brain.Event:2")
        self._write_event(session_log=SessionLog(status=SessionLog.START), step=2**62)  # only later ones purge

    def write(self, row: Mapping[str, Any]) -> None:
        row = {name: value for name, value in row.items() if not isinstance(value, float) or math.isfinite(value)}
        self._lines.write(json.dumps(row).encode() + b"\n")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in _numbers(row)]
        self._write_event(step=row["env_steps"], summary=Summary(value=values))

    def rewind(self, env_steps: int, updates: int) -> dict[str, Any] | None:
        """Drops the rows from after a checkpoint that training has gone back to. Returns the last that is left."""
        last, size = None, 0
        for row, end in read_metrics(self.run):
            if row["env_steps"] > env_steps or row["updates"] > updates:
                break
            last, size = row, end
        self._lines.file.truncate(size)
        self._write_event(session_log=SessionLog(status=SessionLog.START), step=last["env_steps"] + 1 if last else 0)
        return last

    def close(self) -> None:
        self._lines.file.close()
        self._events.file.close()

    def _write_event(self, **fields: Any) -> None:
        RecordWriter(self._events).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _numbers(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in row.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value
