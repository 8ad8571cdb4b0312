"""A row of metrics and a run's summary, as they are shown to a person."""

import math
from typing import Any

ROLES = ("simulator", "worker", "evaluator", "learner")
SHOWN_STALLS = 4


def figures(row: dict[str, Any]) -> dict[str, str]:
    def show(name: str, form: str) -> str:
        return format(row[name], form) if name in row else "-"

    scored_at = ""
    if "eval_env_steps" in row:
        scored_at = (
            f" at step {row['eval_env_steps']:,}, {_clock(row['train_seconds'] - row['eval_train_seconds'])} ago"
        )
    restarts = ", ".join(f"{role} {row[key]:,}" for role in ROLES if row.get(key := f"{role}_restarts"))
    shown = {
        "time": _clock(row["train_seconds"]),
        "steps": show("env_steps", ","),
        "return": show("episode_return", ".4g"),
        "greedy return": show("eval_return", ".4g") + scored_at,
        **({"controller": show("eval_baseline_return", ".4g")} if "eval_baseline_return" in row else {}),
        "steps/s": show("steps_per_second", ",.0f"),
        "updates/s": show("updates_per_second", ",.0f"),
        "replay ratio": show("samples_per_insert", ".1f"),
        "weight lag": show("weight_lag", ".0f"),
        "workers": str(row.get("workers", 0)),
        "instances": describe_instances(row),
        "restarts": restarts or "none",
        "bottleneck": row["bottleneck"],
    }
    return shown | ({"stalled": "; ".join(row["stalled"][:SHOWN_STALLS])} if row.get("stalled") else {})


def describe_instances(row: dict[str, Any]) -> str:
    others = (("instances_starting", "starting"), ("instances_waiting", "waiting to restart"))
    return ", ".join(
        [f"{row.get('instances_live', 0)} live", *(f"{row[key]} {word}" for key, word in others if row.get(key))]
    )


def describe_progress(row: dict[str, Any], steps: int | None, until_seconds: float | None, rate: float) -> str | None:
    """Towards whichever limit is nearer. `rate` is the recent steps a second."""
    ahead = []  # for each limit, the seconds left and the share done
    if steps:
        ahead.append((max(0, steps - row["env_steps"]) / rate if rate > 0 else math.inf, row["env_steps"] / steps))
    if until_seconds:
        ahead.append((max(0, until_seconds - row["train_seconds"]), row["train_seconds"] / until_seconds))
    if not ahead:
        return None
    left, done = min(ahead)
    return f"{min(done, 1):.0%}" + (f", {_clock(left)} left" if left < math.inf else "")


def describe_evaluation(result: dict[str, Any]) -> list[str]:
    lines = [
        "Mean return {mean_return:.6g} over {episodes} episodes "
        "(standard deviation {std_return:.4g}, from {min_return:.6g} to {max_return:.6g}).".format(**result)
    ]
    if result["capped_episodes"]:
        lines.append(
            f"{result['capped_episodes']} of them had not ended at the run's eval_max_steps, and were cut there."
        )
    theirs = result.get("baseline")
    if theirs:
        lines += [
            f"The baseline's is {theirs['mean_return']:.6g}, on the same seeds.",
            f"The policy's {_lead(result['difference'])}",
        ]
    columns = [result["info"], *([theirs["info"]] if theirs else [])]
    if names := sorted({name for column in columns for name in column}):
        heads = ["sum", "last", "baseline sum", "baseline last"][: 2 * len(columns)]
        rows = [["info", *heads]] + [
            [
                name,
                *(f"{each[name][kind]:.5g}" if name in each else "-" for each in columns for kind in ("sum", "last")),
            ]
            for name in names
        ]
        width = max(len(row[0]) for row in rows)
        lines += ["", *(row[0].ljust(width) + "".join(cell.rjust(15) for cell in row[1:]) for row in rows)]
    return lines


def _lead(difference: dict[str, Any]) -> str:
    interval = (
        " (95% confidence interval {:+.4g} to {:+.4g})".format(*difference["interval"])
        if difference["interval"]
        else ""
    )
    return (
        f"lead is {difference['mean']:+.4g}{interval}. It is ahead in {difference['episodes_ahead']} of the episodes."
    )


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(max(0, seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def describe_policies(summary: dict[str, Any]) -> list[str]:
    """Where the best policy came from and what it scores, with the last one beside it."""
    step = summary["best_env_steps"]
    origin = "before this resume" if step is None else f"step {step:,}"
    lines = [f"Best policy, from {origin}: {_score(summary, 'eval')}."]
    if summary["eval_capped_episodes"]:
        lines.append(f"  {summary['eval_capped_episodes']} of those had not ended, and were cut at eval_max_steps.")
    if summary["eval_episodes"] and not summary["eval_fresh"]:
        lines.append("  It was picked on those episodes, so that score may flatter it.")
    last = "the same policy" if summary["best_is_last"] else _score(summary, "last_eval")
    lines.append(f"Last policy, from step {summary['env_steps']:,}: {last}.")
    if "baseline_eval_return" in summary:
        lines.append(f"Controller: {_score(summary, 'baseline_eval')}.")
    return lines + ([f"  The best policy's {_lead(summary['difference'])}"] if "difference" in summary else [])


def _score(summary: dict[str, Any], prefix: str) -> str:
    mean, error, episodes = (summary[f"{prefix}_{name}"] for name in ("return", "standard_error", "episodes"))
    if mean is None:
        return "it was not scored"
    if error is None:
        return f"{mean:.6g} over {episodes} episode{'s' * (episodes > 1)}"
    return f"{mean:.6g} over {episodes:,} episodes (standard error {float(f'{error:.2g}'):g})"
