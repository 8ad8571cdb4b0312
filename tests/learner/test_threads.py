from collections import Counter

from rollcast.learner.threads import ThreadTuner


def time_spent(tuner, seconds_a_round, total=120):
    spent = Counter()
    while spent.total() < total:
        seconds = seconds_a_round[tuner.threads]
        spent[tuner.threads] += seconds
        tuner.observe(8, seconds)
    return {threads: seconds / total for threads, seconds in spent.items()}


def test_it_follows_the_fastest_number_as_the_machine_gets_busy_and_free():
    tuner = ThreadTuner([1, 4, 8])
    assert time_spent(tuner, {1: 0.04, 4: 0.02, 8: 0.01})[8] > 0.8
    assert time_spent(tuner, {1: 0.04, 4: 0.02, 8: 0.2})[4] > 0.75
    assert time_spent(tuner, {1: 0.04, 4: 0.1, 8: 0.2})[1] > 0.75


def test_a_number_that_is_far_slower_is_seldom_tried():
    assert time_spent(ThreadTuner([1, 8]), {1: 0.02, 8: 3.0}, total=600)[8] < 0.05


def test_one_choice_is_kept():
    assert time_spent(ThreadTuner([1, 1]), {1: 0.01}).keys() == {1}


def test_a_trial_that_was_lost_to_a_busy_start_is_soon_repeated():
    tuner = ThreadTuner([1, 2])
    time_spent(tuner, {1: 0.15, 2: 0.6}, total=2)
    assert time_spent(tuner, {1: 0.15, 2: 0.08}, total=10)[2] > 0.5
