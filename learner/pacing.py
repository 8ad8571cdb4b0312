"""Keeps the samples trained on for each step stored inside a band. It counts, and never reads a clock."""

CARRY_BATCHES = 64  # how much unused allowance the learner can save up
CATCH_UP = 7  # steps of the user's earlier experience that are trained for with each new step, until all have been


class Pacer:
    """Each step stored adds `low` samples to what the learner owes, and `high` to what it is allowed.

    Workers wait while more than `slack` is owed; the learner waits while less than a batch is allowed. What is owed
    is always allowed, and the slack is at least a batch, so one side can always move.
    """

    COUNTERS = ("steps", "owed", "allowed")

    def __init__(self, band: tuple[float, float], batch_size: int, warmup_steps: int, earlier_steps: int = 0) -> None:
        self.low, self.high = band
        self.batch_size, self.warmup_steps, self.earlier_steps = batch_size, warmup_steps, earlier_steps
        self.steps = 0
        self.owed = 0.0
        self.allowed = 0.0

    def stored(self, steps: int) -> None:
        counted = steps + min(CATCH_UP * steps, max(0, self.earlier_steps - CATCH_UP * self.steps))
        self.steps += steps
        self.owed += self.low * counted
        carried = min(self.allowed, self.owed + CARRY_BATCHES * self.batch_size)
        self.allowed = carried + self.high * counted

    def trained(self, batches: int) -> None:
        self.owed = max(0.0, self.owed - batches * self.batch_size)
        self.allowed -= batches * self.batch_size

    @property
    def batches_allowed(self) -> int:
        return int(self.allowed // self.batch_size) if self.steps >= self.warmup_steps else 0

    @property
    def batches_owed(self) -> int:
        return min(int(self.owed // self.batch_size), self.batches_allowed)

    def wants_steps(self, trajectory_steps: int) -> bool:
        """Whether workers may go on. The slack lets one trajectory be collected while another is trained on."""
        return self.steps < self.warmup_steps or self.owed < self.low * trajectory_steps + self.batch_size
