"""The last few frames of each env."""

import numpy as np


class FrameStack:
    """An episode's first frame stands in for those before it, as in Gymnasium's FrameStackObservation."""

    def __init__(self, frames: int) -> None:
        self.frames = frames
        self.stack: np.ndarray | None = None

    def clear(self) -> None:
        self.stack = None

    def peek(self, obs: np.ndarray, fresh: np.ndarray | None = None) -> np.ndarray:
        """[N, ...] -> [N, frames, ...], oldest first. With one frame, `obs` itself."""
        if self.frames == 1:
            return obs
        if self.stack is None:
            return np.repeat(obs[:, None], self.frames, axis=1)
        stack = np.concatenate([self.stack[:, 1:], obs[:, None]], axis=1)
        if fresh is not None:
            stack[fresh] = obs[fresh, None]
        return stack

    def push(self, obs: np.ndarray, fresh: np.ndarray | None = None) -> np.ndarray:
        self.stack = self.peek(obs, fresh)
        return self.stack
