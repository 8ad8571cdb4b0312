# HalfCheetah with DDPG. It needs the `mujoco` extra.
#
#     rollcast train --config examples/halfcheetah-ddpg.yaml
#
# With layer norm and less noise, a run often settles into a low shuffle that scores under 7,000, and never gallops.
env: HalfCheetah-v5
algo: ddpg
steps: 1_000_000
warmup_steps: 25_000
exploration_args:
  level: [0.6, 0.2]
layer_norm: false
learning_rate: 6.0e-4
n_step: 1
samples_per_insert: [48, 256]
actor_delay: 2
