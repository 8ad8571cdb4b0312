"""A row of metrics, as it is shown to a person."""

from typing import Any


def figures(row: dict[str, Any]) -> dict[str, str]:
    def show(name: str, form: str) -> str:
        return format(row[name], form) if name in row else "-"

    minutes, seconds = divmod(round(row["train_seconds"]), 60)
    return {
        "time": f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
        "steps": show("env_steps", ","),
        "return": show("episode_return", ".4g"),
        "greedy return": show("eval_return", ".4g"),
        "steps/s": show("steps_per_second", ",.0f"),
        "updates/s": show("updates_per_second", ",.0f"),
        "replay ratio": show("samples_per_insert", ".1f"),
        "weight lag": show("weight_lag", ".0f"),
        "workers": str(row.get("workers", 0)),
        "bottleneck": row["bottleneck"],
    }
