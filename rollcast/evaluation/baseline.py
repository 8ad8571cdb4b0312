"""Compares a policy with the user's own controller, on the same seeds."""

import math
import statistics
from typing import Any

import numpy as np

CONFIDENCE = 0.95


def paired_difference(leads: list[float]) -> dict[str, Any]:
    """The mean of the policy's lead in each episode, with Student's interval for it. One episode has none."""
    mean, interval = statistics.fmean(leads), None
    if len(leads) > 1:
        draws = np.random.default_rng(0).standard_t(len(leads) - 1, 10**6)  # NumPy has no quantile function for it
        reach = float(np.quantile(np.abs(draws), CONFIDENCE)) * statistics.stdev(leads) / math.sqrt(len(leads))
        interval = [mean - reach, mean + reach]
    return {
        "mean": mean,
        "confidence": CONFIDENCE,
        "interval": interval,
        "episodes_ahead": sum(each > 0 for each in leads),
    }
