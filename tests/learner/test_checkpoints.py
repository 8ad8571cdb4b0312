import errno
import shutil
import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rollcast.actors.rollout import Rollout
from rollcast.errors import BadData, RunFailed, UsageError
from rollcast.learner.checkpoints import checkpointer as checkpointing
from rollcast.learner.checkpoints import state, store
from rollcast.learner.checkpoints.checkpointer import Checkpointer
from rollcast.learner.learner import Learner
from tests import envs
from tests.builders import collect, filled_learner, noise_env, plan_for

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)


def save(learner, folder):
    with closing(Checkpointer(learner, folder)) as checkpointer:
        checkpointer.save()


def load(plan, folder):
    learner = Learner(plan)
    with closing(Checkpointer(learner, folder)) as checkpointer:
        checkpointer.open()
    return learner


def everything(learner):
    facts, arrays = state.capture(learner)
    replay = learner.replay
    rows = replay.read_rows(replay.oldest, replay.written - replay.oldest)
    steps = rows["next"] != np.arange(replay.oldest, replay.written) % replay.capacity
    # A row that is not a step keeps whatever action and reward lay there before.
    rows |= {name: rows[name][steps] for name in ("action", "log_prob", "reward")}
    return repr(facts | {"clock": None}), arrays | rows | {"drawn": replay.priorities.values.numpy().copy()}


def assert_same(ours, theirs):
    assert ours[0] == theirs[0]
    np.testing.assert_equal(ours[1], theirs[1])


@pytest.mark.parametrize(
    ("algo", "strategy"),
    [
        ("dqn", "rnd"),
        ("dqn", "bootstrap"),
        ("rainbow", "noisy"),
        ("td3", "ou+icm"),
        ("d4pg", "pink"),
        ("sac", "rnd"),
        ("vtrace", "stochastic"),
    ],
)
def test_200_updates_equal_100_saved_loaded_and_100_more(tmp_path, algo, strategy):
    plan = plan_for(noise_env(algo), algo=algo, exploration=strategy, samples_per_insert=128, frame_stack=2)

    def train(learner, updates):
        while learner.updates < updates:
            learner.long_round = 4
            assert learner.train()
        return learner

    unbroken = train(filled_learner(plan), 100)
    save(unbroken, tmp_path)
    expected = everything(train(unbroken, 200))
    assert_same(everything(train(load(plan, tmp_path), 200)), expected)


@with_fixtures
@given(moves=st.lists(st.sampled_from(["a", "b", "a", "b", "begin", "tick", "train"]), min_size=20, max_size=60))
def test_a_checkpoint_holds_the_moment_it_began_while_replay_wraps(tmp_path_factory, monkeypatch, moves):
    monkeypatch.setattr(checkpointing, "SEGMENT_BYTES", 300)
    folder, plan = tmp_path_factory.mktemp("run"), plan_for(envs.Noise, capacity_steps=40, priority_alpha=0.5)
    learner, rollouts = Learner(plan), {"a": Rollout(plan, 0), "b": Rollout(plan, 1)}
    with closing(Checkpointer(learner, folder)) as checkpointer:
        checkpointer.open()
        expected = everything(learner)
        for move in moves:
            if move in rollouts:
                trajectory = collect(rollouts[move], 2)
                checkpointer.make_room(trajectory)
                learner.insert(move, trajectory)
            elif move == "begin":
                checkpointer._drain()
                checkpointer._begin()
                expected = everything(learner)
            else:
                checkpointer.tick() if move == "tick" else learner.train()
        checkpointer._drain()
    assert_same(everything(load(plan, folder)), expected)
    assert len(store.Store(folder).numbers()) <= store.KEPT


@pytest.fixture
def two_checkpoints(tmp_path):
    plan = plan_for(envs.Noise)
    learner, rollout = Learner(plan), Rollout(plan, 0)
    with closing(Checkpointer(learner, tmp_path)) as checkpointer:
        for _ in range(2):
            learner.insert(0, collect(rollout, 25))
            checkpointer.save()
    return plan, sorted((tmp_path / "checkpoints").glob("*.ckpt"))


def test_only_new_rows_are_written(two_checkpoints, tmp_path):
    segments = store.Store(tmp_path).read_state(1).segments
    assert [(segment.first, segment.rows) for segment in segments] == [(0, 120), (120, 120)]


@with_fixtures
@given(which=st.integers(0, 3), place=st.floats(0, 0.999), harm=st.sampled_from(["flip", "cut", "delete"]))
def test_damage_gives_an_announced_fallback_or_a_clear_error(two_checkpoints, tmp_path, which, place, harm):
    plan, files = two_checkpoints  # two segments, then two states
    whole = files[which].read_bytes()
    at = int(place * len(whole))
    files[which].write_bytes(whole[:at] + (bytes([whole[at] ^ 1]) + whole[at + 1 :] if harm == "flip" else b""))
    if harm == "delete" and which < 2:
        files[which].unlink()
    try:
        if which == 0:
            with pytest.raises(UsageError, match="No checkpoint"):
                load(plan, tmp_path)
        else:
            learner = load(plan, tmp_path)
            assert learner.env_steps == (200 if which == 2 else 100)
            assert ("Fell back to checkpoint 0" in str(learner.notices)) == (which != 2)
    finally:
        files[which].write_bytes(whole)


def test_another_envs_checkpoint_is_refused(two_checkpoints, tmp_path):
    with pytest.raises(UsageError, match="another run: its env"):
        load(plan_for(envs.Constant), tmp_path)


def test_a_resume_never_starts_afresh(two_checkpoints, tmp_path):
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(UsageError, match="No checkpoint"):
        load(two_checkpoints[0]._replace(epoch=2), tmp_path)


@pytest.mark.parametrize("writes", [0, 1], ids=["on a segment", "on the state"])
def test_a_full_disk_keeps_the_last_good_checkpoint_and_says_so(tmp_path, monkeypatch, writes):
    plan, write, allowed = plan_for(envs.Noise), store.write_atomically, iter(range(writes))

    def failing(*args):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*args)

    learner = filled_learner(plan)
    with closing(Checkpointer(learner, tmp_path)) as checkpointer:
        checkpointer.save()
        kept = sorted(checkpointer.store.folder.iterdir())
        learner.insert(1, collect(Rollout(plan, 1), 10))
        with monkeypatch.context() as patch:
            patch.setattr(store, "write_atomically", failing)
            checkpointer.save()
        checkpointer._writer.submit(int).result()
        assert learner.notices == ["Could not write a checkpoint: No space left on device. Checkpoint 0 is kept."]
        assert sorted(checkpointer.store.folder.iterdir()) == kept
        checkpointer.save()
    assert load(plan, tmp_path).env_steps == 440


def test_training_goes_on_while_the_disk_is_slow(tmp_path, monkeypatch):
    learner, write, disk = filled_learner(plan_for(envs.Noise)), store.write_atomically, threading.Event()
    monkeypatch.setattr(store, "write_atomically", lambda *args: disk.wait() and write(*args))
    with closing(Checkpointer(learner, tmp_path)) as checkpointer:
        checkpointer._begin()
        assert checkpointer.tick()
        assert learner.train()
        disk.set()
        checkpointer._drain()
    assert load(learner.plan, tmp_path).updates == 0


def test_a_loss_that_is_not_finite_reaches_no_checkpoint_or_broadcast(tmp_path):
    learner = filled_learner(plan_for(envs.Noise))
    learner.replay.reward[:] = torch.inf
    learner.train()
    for way_out in (learner.snapshot, lambda: save(learner, tmp_path)):
        with pytest.raises(RunFailed, match="the loss is not finite at update 8, step 400"):
            way_out()
    assert not store.Store(tmp_path).numbers()


def test_two_learners_cannot_write_one_run(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointing, "LOCK_SECONDS", 0)
    learner = Learner(plan_for(envs.Noise))
    with closing(Checkpointer(learner, tmp_path)), pytest.raises(RunFailed, match="Another learner"):
        Checkpointer(learner, tmp_path)


def test_after_a_restart_repeats_are_refused_and_the_gap_is_counted(tmp_path):
    plan = plan_for(envs.Scripted)
    learner, rollout = Learner(plan), Rollout(plan, 0)
    learner.insert(0, first := collect(rollout, 3))
    save(learner, tmp_path)
    learner.insert(0, collect(rollout, 4))
    learner = load(plan, tmp_path)
    with pytest.raises(BadData, match="stored already"):
        learner.insert(0, first)
    learner.insert(0, collect(rollout, 5))
    assert (learner.env_steps, learner.lost_steps) == (32, 16)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(("here", "there"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_moves_between_gpu_and_cpu(tmp_path, here, there):
    learner = filled_learner(plan_for(envs.Noise, exploration="rnd", device=here))
    learner.train()
    save(learner, tmp_path)
    moved = load(plan_for(envs.Noise, exploration="rnd", device=there), tmp_path)
    assert moved.snapshot() == learner.snapshot()
    assert all(moved.train() for _ in range(6))
