# Pong, for a GPU and 16 cores. It needs the `atari` extra.
#
#     rollcast train --config examples/atari.yaml
env: ALE/Pong-v5
env_kwargs:
  repeat_action_probability: 0  # most published scores are without sticky actions
stop_return: 20
steps: 10_000_000
workers: 12
envs_per_worker: 16
warmup_steps: 20_000
batch_size: 512
learning_rate: 5.0e-4
n_step: 8
exploration_args:
  level: [0.2, 0.005]
  decay_steps: 100_000
eval_episodes: 10
evaluators: 5
eval_share: 0.8
eval_max_steps: 5000  # with no sticky actions a rally can repeat for ever; a won game takes about 2,000 steps
