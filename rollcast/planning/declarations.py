"""Checks what an algorithm declares, before any process is started: what it records, and its model."""

import numpy as np
import torch

from rollcast.algorithm.interface import Algorithm
from rollcast.data.schema import Column, Schema, controller_columns
from rollcast.data.trajectory import ARRAYS
from rollcast.errors import UsageError
from rollcast.learner.replay import row_columns
from rollcast.policies.distributions import BestAction, Distribution

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")  # torch can index these


def check_extras(algorithm: Algorithm) -> dict[str, Column]:
    """Its extras, each with NumPy's name for its dtype and a tuple for its shape."""
    owner, extras = type(algorithm).__name__, {}
    if bool(algorithm.extras) != algorithm.defines("record"):
        raise UsageError(
            f"{owner} must have both `extras`, such as {{'name': rollcast.Column()}}, and `record` to fill them in."
        )
    taken = {*ARRAYS, *row_columns(Schema(algorithm.spaces.stacked(2))), *controller_columns(algorithm.spaces)}
    for name, column in algorithm.extras.items():
        if not str(name).isidentifier() or name.startswith("_"):
            raise UsageError(f"{owner} cannot call an extra {name!r}: use a Python name that begins with a letter.")
        if name in taken:
            raise UsageError(f"{owner} cannot call an extra {name!r}. These are taken: {', '.join(sorted(taken))}.")
        if not isinstance(column, Column) or not any(_is(column.dtype, each) for each in DTYPES):
            names = ", ".join(map(repr, DTYPES))
            raise UsageError(f"{owner}.extras[{name!r}] must be a rollcast.Column, with its dtype as text: {names}.")
        extras[name] = Column(np.dtype(column.dtype).name, tuple(np.atleast_1d(column.shape).tolist()))
    return extras


@torch.no_grad()
def check_model(algorithm: Algorithm) -> None:
    model, owner = algorithm.model, algorithm.settings.algo_name
    if model.initial_state(1) is not None:
        raise UsageError("A recurrent encoder can act, but cannot be trained. Set frame_stack instead.")
    result = model(torch.zeros(2, *algorithm.spaces.obs.input_shape), None)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Distribution)):
        raise UsageError(
            f"{type(model).__name__}.forward must return a distribution and a state, "
            "such as (rollcast.Categorical(logits), None)."
        )
    if isinstance(result[0], BestAction) and result[0].members.ndim != 3:
        raise UsageError("BestAction takes values of shape [batch, members, actions]. Give it q.unsqueeze(1).")
    if isinstance(result[0], BestAction) and result[0].members.shape[1] > 1 and not algorithm.trains_ensembles:
        raise UsageError(
            f"The model is an ensemble, and {owner} does not say that it trains each member. "
            "Choose another exploration, or if it does, set `trains_ensembles = True`."
        )


def _is(dtype: object, name: str) -> bool:
    try:
        return np.dtype(name) == dtype
    except TypeError:  # such as a torch dtype
        return False
