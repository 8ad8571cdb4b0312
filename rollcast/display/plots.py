"""Draws return against steps and against time."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rollcast.config.parsing import read_settings
from rollcast.errors import UsageError
from rollcast.results.metrics_log import read_evaluations, read_metrics
from rollcast.system.files import config_of

AXES = {"env_steps": "Env steps", "train_seconds": "Training time (s)"}
MEASURES = {"eval_return": "Greedy return", "episode_return": "Return while exploring"}
INFO_KINDS = {"sum": "summed over an episode", "last": "at an episode's end"}
INFO_ROW_INCHES, MAX_INFO_ROWS = 1.9, 64
POINTS = 400
FEW_SCORES = 10  # a run with fewer also shows the workers' return
MARKED_SCORES = 60  # a run with more gets a band in place of error bars

Rows = list[dict[str, Any]]


class History(NamedTuple):
    """A run's rows that have each measure."""

    eval_return: Rows
    episode_return: Rows


def plot_runs(runs: list[Path], out: Path, measure: str) -> None:
    groups = group_runs(runs, measure)
    rows = (row for members in groups.values() for history in members for part in history for row in part)
    keys = sorted({key for row in rows for key in row.get("info", ())})[:MAX_INFO_ROWS]
    figure = Figure(figsize=(10, 3.8 + INFO_ROW_INCHES * len(keys)), layout="constrained")
    panels = figure.subplots(1 + len(keys), 2, squeeze=False, height_ratios=[3.8] + [INFO_ROW_INCHES] * len(keys))
    panels[0, 1].sharey(panels[0, 0])
    for index, (label, members) in enumerate(groups.items()):
        name = label if len(members) == 1 else f"{label} ({len(members)} runs)"
        for panel, axis in zip(panels[0], AXES, strict=True):
            draw_group(panel, members, axis, measure, _literal(name), f"C{index}")
        for key, pair in zip(keys, panels[1:], strict=True):
            for panel, kind in zip(pair, INFO_KINDS, strict=True):
                draw_group(
                    panel, [_of_info(each, key, kind) for each in members], "env_steps", measure, "", f"C{index}"
                )
                panel.set_title(_literal(f"{key}, {INFO_KINDS[kind]}"), loc="left", fontsize="medium")
    for place, panel in enumerate(panels.flat):
        panel.set_xlabel(AXES["train_seconds" if place == 1 else "env_steps"])
        panel.set_xlim(left=0)
        if place != 1:
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_ylabel(MEASURES[measure])
    panels[0, 1].legend(frameon=False, loc="best")
    try:
        figure.savefig(out, dpi=130)
    except (OSError, ValueError) as error:
        raise UsageError(f"Could not write {out}: {error}") from error


def _literal(text: str) -> str:
    """A space keeps a label that begins with "_", and the backslash keeps "$" from being read as maths."""
    return " " + text.replace("$", r"\$")


def _of_info(history: History, key: str, kind: str) -> History:
    """With one number of the env's `info` in place of the return."""
    return History._make(
        [{"env_steps": row["env_steps"], measure: row["info"][key][kind]} for row in rows if key in row.get("info", ())]
        for measure, rows in history._asdict().items()
    )


def draw_group(panel: Axes, members: list[History], axis: str, measure: str, label: str, color: str) -> None:
    if drawn := [rows for member in members if (rows := getattr(member, measure))]:
        x, ys = curves(drawn, axis, measure)
        panel.plot(x, ys.mean(axis=0), color=color, label=label, marker="o" * (len(x) == 1))
        panel.fill_between(x, ys.min(axis=0), ys.max(axis=0), color=color, alpha=0.2, linewidth=0)
    if measure == "eval_return":
        if levels := [rows[-1]["eval_baseline_return"] for rows in drawn if "eval_baseline_return" in rows[-1]]:
            panel.axhline(
                float(np.mean(levels)), color=color, linestyle="--", linewidth=1, label=f"{label}, controller"
            )
        if len(drawn) == 1:
            _draw_standard_errors(panel, drawn[0], axis, color)
        exploring = [member.episode_return for member in members if member.episode_return]
        if exploring and min(len(member.eval_return) for member in members) < FEW_SCORES:
            x, ys = curves(exploring, axis, "episode_return")
            panel.plot(x, ys.mean(axis=0), ":x" if len(x) == 1 else ":", color=color, label=f"{label}, while exploring")


def _draw_standard_errors(panel: Axes, rows: Rows, axis: str, color: str) -> None:
    x, y, error = np.array([(row[axis], row["eval_return"], row.get("eval_standard_error", 0)) for row in rows]).T
    if len(rows) <= MARKED_SCORES:
        panel.errorbar(x, y, error, color=color, fmt="o", markersize=3, capsize=2, linewidth=1)
    else:
        panel.fill_between(x, y - error, y + error, color=color, alpha=0.2, linewidth=0)


def curves(members: list[Rows], axis: str, measure: str) -> tuple[np.ndarray, np.ndarray]:
    """All runs on one grid: [X], [runs, X]. A run that has stopped keeps its last value."""
    xs = [np.array([row[axis] for row in rows]) for rows in members]
    grid = np.unique(np.linspace(max(x[0] for x in xs), max(x[-1] for x in xs), POINTS))
    return grid, np.array(
        [np.interp(grid, x, [row[measure] for row in rows]) for x, rows in zip(xs, members, strict=True)]
    )


def group_runs(runs: list[Path], measure: str) -> dict[str, list[History]]:
    """Runs that differ only in their seed share a label, which names the settings that set them apart."""
    configs = []
    for run in runs:
        config: dict[str, Any] = read_settings(config_of(run)) | {"seed": None, "hang_seconds": None}
        names = {name: (config.get(name) or "").rpartition(":")[2] or None for name in ("env", "controller")}
        configs.append(config | names | {"experience": bool(config.get("experience"))})
    groups: dict[str, list[History]] = {}
    for run, config in zip(runs, configs, strict=True):
        metrics = read_metrics(run)
        history = History(read_evaluations(run, metrics), [row for row in metrics if "episode_return" in row])
        if not (getattr(history, measure) or history.episode_return):
            raise UsageError(f"{run} has no {MEASURES[measure].lower()} to draw yet.")
        label, peers = [], configs
        for name in ("env", "algo", "exploration", *config):
            if (name in ("env", "algo") and name not in label) or any(peer.get(name) != config[name] for peer in peers):
                label.append(name)
                peers = [peer for peer in peers if peer.get(name) == config[name]]
        words = [str(config[name]) if name in ("env", "algo") else f"{name}={config[name]}" for name in label]
        groups.setdefault(" ".join(words), []).append(history)
    return groups
