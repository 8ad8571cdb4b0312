# rollcast format 2
env: Pendulum-v1
env_kwargs: {}
wrappers: []
frame_stack: 2
algo: d4pg
exploration: noisy+rnd
exploration_args:
  level: [2.0, 0.1]
  start: 2.0
  decay_steps: 0
  sigma: 0.1
  hold_steps: 32
  bonus: 3.0
seed: 0
init_from: null
steps: 200
stop_return: null
max_seconds: null
workers: 0
worker_cpus: 1.0
envs_per_worker: 2
device: cpu
cuda_graph: true
mixed_precision: true
encoder: null
hidden_sizes: [8]
layer_norm: true
atoms: 5
critics: 1
gamma: [0.975, 0.999]
n_step: 5
cut_traces: true
batch_size: 16
learning_rate: 0.002
learning_rate_decay: 0.0004
input_decay: 1.6
target_update_rate: 0.1
huber_delta: null
target_noise: 0.0
actor_delay: 1
capacity_steps: 128
warmup_steps: 64
priority_alpha: 0.5
priority_beta: 1.0
samples_per_insert: [32.0, 256.0]
trajectory_steps: 32
average_updates: 1000
eval_episodes: 2
evaluators: 1
eval_share: 0.4
eval_max_steps: 200
checkpoint_seconds: 60.0
hang_seconds: 30.0
fault_limit: 5
