"""A shortcut gives what torch's kernel gives, to the last bit."""

import math

import pytest
import torch

from rollcast.kernels import shortcuts, tape
from rollcast.kernels.tape import Tape

pytestmark = pytest.mark.usefixtures("nothing_falls_back")

CASES = {
    "abs": lambda x, y: x.abs(),
    "add": lambda x, y: (x + y[0]).add_(0.1).add(y, alpha=0.3),
    "div": lambda x, y: (x / y / 0.7).div(y, rounding_mode="floor"),
    "mul": lambda x, y: (x[:, :1] * y * 0.3).mul_(y > 0) * math.inf,
    "neg": lambda x, y: -x.t(),
    "sub": lambda x, y: x - y - 1e60,
    "rsub": lambda x, y: 0.1 - x,
    "pow": lambda x, y: x.square() + y**3,
    "clamp": lambda x, y: x.log().clamp(-1, 0.1) + y.clamp(max=0.5).clamp_(min=-0.2) + x.clamp(y, y + 1),
    "relu": lambda x, y: x.relu() + y.log().relu_(),
    "clone": lambda x, y: x.t().contiguous(),
    "_to_copy": lambda x, y: x.to(torch.float32, copy=True) + y.double().float(),
    "copy": lambda x, y: x.clone().copy_(y[0]),
    "cat": lambda x, y: torch.cat([x, y[:, :2]], dim=-1),
    "addmm": lambda x, y: torch.addmm(x[0, 0], x, y.t()),
    "index_select": lambda x, y: x.index_select(1, y.argmax(dim=1)),
    "mm": lambda x, y: x.t() @ y,
    "sum": lambda x, y: x.sum(0, keepdim=True) + y.t().sum(0)[:, None] + y.sum() + (y > 0).sum(0),
    "tanh": lambda x, y: x.tanh() + y.clone().tanh_(),
}


@pytest.mark.parametrize("name", shortcuts._SHORTCUTS)
def test_a_shortcut_is_taken_and_gives_torchs_result(name, monkeypatch):
    taken, shortcut = set(), tape._shortcut

    def watched(call):
        if steps := shortcut(call):
            taken.add(call.kernel.__name__.split(".")[0].rstrip("_"))
        return steps

    monkeypatch.setattr(tape, "_shortcut", watched)
    function, inputs = CASES[name], torch.empty(2, 7, 5)
    recorded = Tape(lambda: function(*inputs))
    for _ in range(20):
        inputs.normal_()
        torch.testing.assert_close(recorded(), function(*inputs), rtol=0, atol=0, equal_nan=True)
    assert name in taken
