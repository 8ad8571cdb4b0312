# HalfCheetah with DDPG. It needs the `mujoco` extra.
#
#     rollcast train --config examples/halfcheetah-ddpg.yaml
env: HalfCheetah-v5
algo: ddpg
steps: 1_000_000
warmup_steps: 10_000
gamma: 0.98  # a stride is short, and no fall ends the episode
n_step: 1
actor_delay: 2
samples_per_insert: [48, 256]
