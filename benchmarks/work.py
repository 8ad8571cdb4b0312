"""Equal work: the plainest form of an algorithm, which every library can be set to do."""

from typing import Any, NamedTuple

GAMMA = 0.99
LEARNING_RATE = 3e-4
TARGET_RATE = 0.005
EPSILON = 0.05
NOISE = 0.1
SEQUENCE, BURN_IN = 16, 32
ENVS = 32  # stepped together; a peer then makes all the updates that those steps call for
FRAMES = "Frames"  # in place of an env's id: four stacked frames of noise, through the Nature network
CAMERA = "Camera"  # a Dict of vectors and a colour image, which goes through the same network
CHOICES = "Choices"  # Discrete(60000)
MINATAR = "MinAtar/Breakout-v0"  # through MinAtar's own network: one convolution of 16 filters


class Work(NamedTuple):
    algo: str
    env: str
    hidden: list[int]
    batch: int
    steps_per_update: int = 1
    capacity: int = 100_000
    warmup: int = 1000
    recurrent: bool = False  # the batch is then sequences of SEQUENCE steps, each after BURN_IN more

    @property
    def label(self) -> str:
        network = "Atari CNN" if self.env == FRAMES else "x".join(map(str, self.hidden))
        return f"{'Recurrent ' * self.recurrent}{self.algo.upper()}, {network}, batch {self.batch}"

    @property
    def round_updates(self) -> int:
        return ENVS // self.steps_per_update

    def settings(self) -> dict[str, Any]:
        """Rollcast's, without the parts that its defaults add."""
        own = (
            {"dueling": False, "double_q": False, "atoms": 1, "action_gap": 0} if self.algo == "dqn" else {"critics": 1}
        )
        own |= {"recurrent": True, "sequence_steps": SEQUENCE, "burn_in_steps": BURN_IN} if self.recurrent else {}
        return own | {
            "algo": self.algo,
            "hidden_sizes": self.hidden,
            "layer_norm": False,
            "n_step": 1,
            "gamma": GAMMA,
            "learning_rate": LEARNING_RATE,
            "learning_rate_decay": 0,
            "input_decay": 0,
            "target_update_rate": TARGET_RATE,
            "batch_size": self.batch,
            "priority_alpha": 0,
            "capacity_steps": self.capacity,
            "warmup_steps": self.warmup,
            "samples_per_insert": self.batch / self.steps_per_update,
        }
