"""The hand-written controllers that come with Gymnasium's Box2D tasks, in the form that `controller` takes."""

import gymnasium as gym
from gymnasium.envs.box2d import bipedal_walker, lunar_lander

_LANDER = gym.make("LunarLander-v3")


def land(obs):
    return lunar_lander.heuristic(_LANDER, obs)


class Walk(bipedal_walker.BipedalWalkerHeuristics):
    def __call__(self, obs):
        return self.step_heuristic(obs)
