"""Markdown tables, and the figures in them."""

import math
import statistics
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    top, *body = (f"| {' | '.join(map(str, row))} |" for row in (header, *rows))
    return "\n".join([top, "|---" * len(header) + "|", *body])


def figure(value: float | None) -> str:
    """Whole from 100 up, and to two or three digits below. An infinite time is a target that was not reached."""
    if value is None or math.isnan(value):
        return ""
    if math.isinf(value):
        return "∞"
    return f"{value:,.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 0.995 else 2}f}"


def times(ratio: float | None) -> str:
    if ratio is None or not math.isfinite(ratio):
        return figure(ratio)
    return f"{ratio:.2f}x" if ratio < 3 else f"{figure(ratio)}x"


def spread(values: Sequence[float]) -> str:
    """The median, then the lowest to the highest."""
    middle = figure(statistics.median(values))
    return middle if len(values) == 1 else f"{middle} ({figure(min(values))} to {figure(max(values))})"


def versus(ours: float | None, theirs: float | None) -> str:
    """A peer's rate, then ours as a multiple of it."""
    return f"{figure(theirs)} ({times(ours / theirs)})" if ours and theirs else figure(theirs)
