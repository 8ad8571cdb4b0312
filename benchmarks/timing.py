"""Rates in the steady state. Rollcast and the peers are timed by the same code."""

import statistics
import time
from collections.abc import Callable

WARMUP_CALLS = {"cpu": 2, "cuda": 6}  # enough for lazy set-up, compilation and the capture of a CUDA graph
SAMPLES = 5
WARMUP_SHARE = 0.2  # of the time that is measured


def rate(work: Callable[[], int], seconds: float, device: str = "cpu") -> float:
    """Units a second, where each call of `work` returns how many it did. It is the median of several spells."""
    for _ in range(WARMUP_CALLS[device]):
        work()
    _spell(work, WARMUP_SHARE * seconds, device)
    return statistics.median(_spell(work, seconds / SAMPLES, device) for _ in range(SAMPLES))


def microseconds(call: Callable[[], object], seconds: float) -> float:
    def once() -> int:
        call()
        return 1

    return 1e6 / rate(once, seconds)


def _spell(work: Callable[[], int], seconds: float, device: str) -> float:
    began, done = time.perf_counter(), work()
    while time.perf_counter() - began < seconds:
        done += work()
    if device == "cuda":
        import torch

        torch.cuda.synchronize()
    return done / (time.perf_counter() - began)
