import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast.learner.pacing import CARRY_BATCHES, Pacer


@given(
    low=st.floats(0.01, 500),
    width=st.floats(1, 50),
    batch=st.integers(1, 2048),
    warmup=st.integers(1, 3000),
    moves=st.lists(st.tuples(st.booleans(), st.integers(1, 3000)), max_size=100),
)
def test_someone_can_always_move(low, width, batch, warmup, moves):
    pacer = Pacer((low, low * width), batch, warmup)
    for workers_turn, size in moves:
        assert pacer.wants_steps(size) or pacer.batches_owed
        if workers_turn and pacer.wants_steps(size):
            pacer.stored(size)
        else:
            pacer.trained(min(size, pacer.batches_allowed))


def simulate(band, steps_a_tick, batches_a_tick, ticks=5000):
    pacer, batches = Pacer(band, 32, warmup_steps=100), 0
    for _ in range(ticks):
        if pacer.wants_steps(steps_a_tick):
            pacer.stored(steps_a_tick)
        done = min(batches_a_tick, pacer.batches_allowed)
        pacer.trained(done)
        batches += done
    return pacer, batches * 32 / pacer.steps


@pytest.mark.parametrize(("steps", "batches", "ratio"), [(500, 4, 8), (1, 100, 64), (8, 4, 16)])
def test_the_ratio_follows_the_speeds_inside_the_band(steps, batches, ratio):
    assert simulate((8, 64), steps, batches)[1] == pytest.approx(ratio, rel=0.03)


def test_an_unused_allowance_is_not_saved_without_bound():
    pacer, _ = simulate((8, 64), 8, 4)
    assert pacer.batches_allowed <= CARRY_BATCHES + 8 * 64 / 32


def test_nothing_is_trained_during_the_warm_up():
    pacer = Pacer((8, 8), 32, warmup_steps=100)
    pacer.stored(99)
    assert pacer.batches_allowed == 0
    assert pacer.wants_steps(1)
