"""A row of metrics and a run's summary, as they are shown to a person."""

from typing import Any


def figures(row: dict[str, Any]) -> dict[str, str]:
    def show(name: str, form: str) -> str:
        return format(row[name], form) if name in row else "-"

    scored_at = f" at step {row['eval_env_steps']:,}" if "eval_env_steps" in row else ""
    minutes, seconds = divmod(round(row["train_seconds"]), 60)
    return {
        "time": f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
        "steps": show("env_steps", ","),
        "return": show("episode_return", ".4g"),
        "greedy return": show("eval_return", ".4g") + scored_at,
        "steps/s": show("steps_per_second", ",.0f"),
        "updates/s": show("updates_per_second", ",.0f"),
        "replay ratio": show("samples_per_insert", ".1f"),
        "weight lag": show("weight_lag", ".0f"),
        "workers": str(row.get("workers", 0)),
        "bottleneck": row["bottleneck"],
    }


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
    return [*lines, f"Last policy, from step {summary['env_steps']:,}: {last}."]


def _score(summary: dict[str, Any], prefix: str) -> str:
    mean, error, episodes = (summary[f"{prefix}_{name}"] for name in ("return", "standard_error", "episodes"))
    if mean is None:
        return "there was no time to score it"
    if error is None:
        return f"{mean:.6g} over {episodes} episode{'s' * (episodes > 1)}"
    return f"{mean:.6g} over {episodes:,} episodes (standard error {float(f'{error:.2g}'):g})"
