"""The acting side: envs, rollout, evaluation, and the stream client."""
