# Pong, for a GPU and many cores. It needs the `atari` extra.
#
#     rollcast train --config examples/atari.yaml
env: ALE/Pong-v5
env_kwargs:
  repeat_action_probability: 0  # most published scores are without sticky actions
stop_return: 18
steps: 10_000_000
warmup_steps: 20_000
n_step: 3
exploration_args:
  level: [0.2, 0.005]
  decay_steps: 200_000
eval_episodes: 10
