"""RL Zoo's tuned settings. Its epsilon falls over a fraction of a fixed budget, which is given here in steps."""

_DQN = {
    "algo": "dqn",
    "hidden": [256, 256],
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "gamma": 0.99,
    "train_freq": 4,
    "gradient_steps": 4,
    "target_update_interval": 250,
    "exploration_steps": 12_000,
    "exploration_final_eps": 0.1,
}
_SAC = {"algo": "sac", "hidden": [256, 256], "batch_size": 256, "learning_starts": 10_000}  # its usual ones for MuJoCo
ZOO = {
    "CartPole-v1": _DQN
    | {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "train_freq": 256,
        "gradient_steps": 128,
        "target_update_interval": 10,
        "exploration_steps": 8000,
        "exploration_final_eps": 0.04,
    },
    "Acrobot-v1": _DQN,
    "LunarLander-v3": _DQN,
    "Pendulum-v1": {
        "algo": "ddpg",
        "hidden": [400, 300],
        "learning_rate": 1e-3,
        "batch_size": 256,
        "buffer_size": 200_000,
        "learning_starts": 10_000,
        "gamma": 0.98,
        "train_freq": 1,
        "gradient_steps": 1,
    },
    "MountainCar-v0": _DQN
    | {
        "learning_rate": 4e-3,
        "buffer_size": 10_000,
        "learning_starts": 1000,
        "gamma": 0.98,
        "train_freq": 16,
        "gradient_steps": 8,
        "target_update_interval": 600,
        "exploration_steps": 24_000,
        "exploration_final_eps": 0.07,
    },
    "MountainCarContinuous-v0": {
        "algo": "ddpg",
        "hidden": [400, 300],
        "learning_rate": 1e-3,
        "batch_size": 256,
        "ou_noise": 0.5,
    },
    # Its rate falls to zero over 500,000 steps, of which a run here makes a small part.
    "LunarLanderContinuous-v3": _SAC | {"hidden": [400, 300], "learning_rate": 7.3e-4, "tau": 0.01},
    "InvertedPendulum-v5": _SAC,
    "InvertedDoublePendulum-v5": _SAC,
    "Reacher-v5": _SAC,
}

_EVERY_STEP = {"train_freq": 1, "gradient_steps": 1}
# For a slow env, by algorithm. RL Zoo's DDPG above waits for 10,000 steps, and its SAC is done long before that.
FRUGAL = {
    "Pendulum-v1": {
        "sac": _EVERY_STEP | {"learning_rate": 1e-3},
        "crossq": _EVERY_STEP | {"policy_delay": 2, "hidden": [256, 256]},
    },
    "CartPole-v1": {
        "dqn": ZOO["CartPole-v1"],
        "ppo": {
            "steps": 100_000,
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
            "learning_rate": 1e-3,
            "clip_range": 0.2,
            "falling": ("learning_rate", "clip_range"),  # in a line, to zero at `steps`
        },
    },
    "LunarLander-v3": {"dqn": ZOO["LunarLander-v3"]},
}

# For the first 20,000 steps of a task. RL Zoo's warm-up of 5,000 or 10,000 would waste much of that, and CrossQ's
# critics of 2,048 would take over ten times as long as the others'.
OFF_POLICY = {
    "TQC": {"learning_starts": 1000},
    "CrossQ": {"learning_starts": 1000, "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [512, 512]}}},
}

_LSTM = {"ortho_init": False, "lstm_hidden_size": 64, "enable_critic_lstm": True, "net_arch": {"pi": [64], "vf": [64]}}
# Without velocities. These are RL Zoo's, with normalised observations and rewards, and a quicker, smaller network.
RECURRENT = {
    "cartpole": {name: value for name, value in FRUGAL["CartPole-v1"]["ppo"].items() if name != "steps"}
    | {"n_envs": 8, "policy_kwargs": _LSTM},
    "pendulum": {
        "n_envs": 4,
        "n_steps": 1024,
        "gae_lambda": 0.95,
        "gamma": 0.9,
        "n_epochs": 10,
        "learning_rate": 1e-3,
        "use_sde": True,
        "sde_sample_freq": 4,
        "policy_kwargs": _LSTM,
    },
}
