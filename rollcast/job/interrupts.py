"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop, so that a run can save before it ends."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """A context. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._asked = False
        self._before: dict[int, Any] = {}

    def requested(self) -> bool:
        return self._asked or self.signal is not None

    def request(self) -> None:
        """Asks for a stop without a signal."""
        self._asked = True

    def install(self) -> None:
        """Call it again after `ray.init`, which replaces the SIGTERM handler."""
        if threading.current_thread() is threading.main_thread():
            hangup = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)  # as under nohup
            for number in (signal.SIGINT, signal.SIGTERM, *hangup):
                self._before.setdefault(number, signal.signal(number, self._handle))

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def __enter__(self) -> Self:
        self.install()
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
