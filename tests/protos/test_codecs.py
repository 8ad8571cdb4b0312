import contextlib
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast.actors.rollout import Rollout
from rollcast.errors import BadData
from rollcast.protos import stream_pb2
from rollcast.protos.trajectories import decode_trajectory, encode_trajectory
from rollcast.protos.weights import decode_weights, encode_weights
from rollcast.trajectory import Weights
from tests import envs
from tests.builders import collect, plan_for

WEIGHTS = Weights({"layer": ("float32", (2, 1), bytes(8))}, {})


@pytest.mark.parametrize("env", [envs.Offsets, envs.Float64, envs.Large])
@pytest.mark.parametrize("length", [2, 7])
def test_a_trajectory_comes_back_the_same(env, length):
    sent = collect(Rollout(plan_for(env), 0), length, weights_version=9)
    received = decode_trajectory(stream_pb2.Trajectory.FromString(encode_trajectory(sent, 0).SerializeToString()))
    for ours, theirs in zip(sent, received, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("change", [{"dtype": "object"}, {"data": b"abc"}])
def test_a_malformed_array_is_refused(change):
    message = encode_trajectory(collect(Rollout(plan_for(envs.Noise), 0), 2), 0)
    message.obs.MergeFrom(stream_pb2.Array(**change))
    with pytest.raises(BadData, match="obs"):
        decode_trajectory(message)


def test_weights_come_back_the_same():
    assert decode_weights(encode_weights(WEIGHTS)) == WEIGHTS


def test_a_pickle_that_names_a_global_runs_nothing(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(BadData, match="names the global"):
        decode_weights(pickle.dumps(({"layer": Toucher()}, {})))
    assert not (tmp_path / "touched").exists()


@given(place=st.integers(0, len(encode_weights(WEIGHTS)) - 1), byte=st.integers(0, 255))
def test_damaged_weights_raise_only_our_error(place, byte):
    data = bytearray(encode_weights(WEIGHTS))
    data[place] = byte
    with contextlib.suppress(BadData):
        assert isinstance(decode_weights(bytes(data)), Weights)
