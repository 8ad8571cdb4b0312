# HalfCheetah with TD3. It needs the `mujoco` extra.
#
#     rollcast train --config examples/halfcheetah-td3.yaml
env: HalfCheetah-v5
algo: td3
steps: 1_000_000
warmup_steps: 10_000
gamma: 0.98  # a stride is short, and no fall ends the episode
n_step: 1
target_noise: 0.05
samples_per_insert: [96, 256]
