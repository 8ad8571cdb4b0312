import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast.actors.episodes import Episodes


@given(seed=st.integers(0, 10_000), cuts=st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_the_books_match_those_kept_step_by_step(seed, cuts):
    rng, episodes = np.random.default_rng(seed), Episodes(3)
    total, length = [0.0] * 3, [0] * 3
    for steps in cuts:
        reward, (terminated, truncated, invalid) = rng.normal(size=(steps, 3)), rng.random((3, steps, 3)) < 0.2
        ended = []
        for t, env in np.ndindex(steps, 3):
            total[env] += reward[t, env]
            length[env] += not invalid[t, env]
            if terminated[t, env] or truncated[t, env]:
                ended.append((total[env], length[env]))
                total[env], length[env] = 0.0, 0
        returns, lengths = episodes.add(reward, terminated | truncated, ~invalid)
        assert returns.tolist() == pytest.approx([each for each, _ in ended])
        assert lengths.tolist() == [each for _, each in ended]
