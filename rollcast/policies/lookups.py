"""For observations with very many choices: a first layer that looks up a choice's weights, as an embedding does.

It gives what the product with a one-hot input gives, from the same weights, so stored policies are the same either way.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rollcast.policies.leaves import Leaf
from rollcast.policies.networks import Network
from rollcast.policies.policy import Policy

MANY_CHOICES = 256  # for each element of a leaf, on average; with fewer, the product is as quick


class Lookup(nn.Linear):
    """Some columns of its input hold the place of a 1 in a one-hot code. The others are plain numbers."""

    coded: Tensor  # the former columns,
    starts: Tensor  # and where the code of each begins among the weights
    plain: Tensor  # the others,
    places: Tensor  # and their own places there

    def __init__(self, dense: nn.Linear, places: list[int], is_coded: list[bool]) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features = dense.in_features, dense.out_features
        self.weight, self.bias = dense.weight, dense.bias
        where, coded = torch.tensor(places), torch.tensor(is_coded)
        columns = torch.arange(len(places))
        buffers = {"coded": columns[coded], "starts": where[coded], "plain": columns[~coded], "places": where[~coded]}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        chosen, count = inputs.index_select(1, self.coded).long() + self.starts, len(self.places)
        weights = self.weight.index_select(1, torch.cat([self.places, chosen.flatten()]))
        total = weights[:, count:].unflatten(1, (-1, len(self.coded))).sum(dim=2).t()
        rest = F.linear(inputs.index_select(1, self.plain), weights[:, :count], self.bias) if count else self.bias
        return (total + rest).contiguous()


def has_many_choices(leaf: Leaf) -> bool:
    return sum(leaf.choices) > MANY_CHOICES * len(leaf.choices)


def use_lookups(policy: Policy) -> None:
    """Nothing but the dense layers of its networks may read the policy's inputs."""
    if not any(map(has_many_choices, policy.obs_spec.leaves)):
        return
    places: list[int] = []
    is_coded: list[bool] = []
    start = 0
    for part in policy.normalizer.parts:
        size = math.prod(part.leaf.input_shape(part.frames))
        part.one_hot = not has_many_choices(part.leaf)
        places += range(start, start + size) if part.one_hot else [start] * part.width
        is_coded += [not part.one_hot] * part.width
        start += size
    for network in [each for each in policy.modules() if isinstance(each, Network)]:
        name = "trunk.0" if len(network.trunk) else "head"
        dense = network.get_submodule(name)
        assert isinstance(dense, nn.Linear)
        action = range(start, dense.in_features)  # a critic's
        network.set_submodule(name, Lookup(dense, [*places, *action], is_coded + [False] * len(action)))
