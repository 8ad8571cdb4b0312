"""The picture on the performance page: time to target, and equal work."""

import math
import statistics
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from peer_runs import COMPARED, NAMES
from sections.target import seconds
from tables import figure

COLOURS = dict(zip(COMPARED, ("#d55e00", "#0072b2", "#56b4e9", "#009e73", "#999999", "#cc79a7"), strict=True))
PANELS = {
    "target": ("Whole command to the target, s (less is better)", lambda runs: seconds(runs, "command_seconds")),
    "equal": ("Equal work, env steps/s (more is better)", lambda result: [result["rate"]]),
}


def draw_panel(panel: Axes, groups: dict[str, dict[str, list[float]]]) -> None:
    """A dot for each library's median, on a line over its seeds."""
    for row, libraries in enumerate(groups.values()):
        panel.axhspan(row - 0.5, row + 0.5, color="0.96" if row % 2 else "white", zorder=0)
        for place, (name, values) in enumerate(libraries.items()):
            y, middle = row - 0.5 + (place + 1) / (len(libraries) + 1), statistics.median(values)
            reached = list(filter(math.isfinite, values))
            panel.plot(reached, [y] * len(reached), color=COLOURS[name], marker="|", alpha=0.5)
            if math.isfinite(middle):
                panel.plot(middle, y, "o", color=COLOURS[name])
                where = {"xy": (max(reached), y), "xytext": (6, 0), "textcoords": "offset points"}
                panel.annotate(f"{NAMES[name]} {figure(middle)}", va="center", fontsize=8, **where)
            else:
                where = {"xy": (0.01, y), "xycoords": panel.get_yaxis_transform()}
                panel.annotate(f"{NAMES[name]}: not reached", va="center", fontsize=8, **where)
    panel.set_yticks(range(len(groups)), [label.replace(" (", "\n(").replace(", batch", "\nbatch") for label in groups])
    panel.set(xscale="log", ylim=(len(groups) - 0.5, -0.5), xmargin=0.4)
    panel.grid(axis="x", alpha=0.3)


def draw(stored: dict, page: Path) -> None:
    names = [name for name in PANELS if name in stored]
    if not names:
        return
    picture = Figure(figsize=(5.5 * len(names), 4.6), layout="constrained")
    for panel, name in zip(picture.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        title, values = PANELS[name]
        groups = {label: {each: values(group[each]) for each in group} for label, group in stored[name].items()}
        draw_panel(panel, groups)
        panel.set_title(title, fontsize=11)
    picture.savefig(page.with_suffix(".png"), dpi=110)
