"""The one network that every model is made of: an encoder, a trunk of dense layers, and a head."""

import math

import torch
from torch import Tensor, nn

from rollcast.config.references import resolve
from rollcast.config.settings import Settings
from rollcast.errors import UsageError
from rollcast.policies.encoders import ImageEncoder
from rollcast.policies.observations import ObsSpec


def shorten_rows(weights: list[Tensor], least: float = 1.0) -> None:
    """To length 1, those that are longer than `least`. The others stay short, as `input_decay` may have made them."""
    for weight in weights:
        weight.div_(weight.norm(dim=1, keepdim=True).clamp(min=least))


class Network(nn.Module):
    """A user's encoder is built as `Encoder(input_shape)` and maps [B, *input_shape] to [B, F].

    One with an `initial_state(batch_size)` method is recurrent: it maps `(input, state)` to `(features, state)`.
    """

    def __init__(self, settings: Settings, spec: ObsSpec, outputs: int, action_size: int = 0) -> None:
        super().__init__()
        self.input_shape = spec.input_shape
        if settings.encoder:
            self.encoder = resolve(settings.encoder)(spec.input_shape)
        else:
            self.encoder = ImageEncoder(spec) if spec.has_images else None
        width = self._measure_encoder() + action_size
        layers: list[nn.Module] = []
        for size in settings.hidden_sizes:
            layers += [
                nn.Linear(width, size),
                *([nn.LayerNorm(size)] if settings.layer_norm else []),
                nn.ReLU(inplace=True),
            ]
            width = size
        self.trunk = nn.Sequential(*layers)
        self.head = nn.Linear(width, outputs)
        with torch.no_grad():  # start near zero: no action is preferred, and no tanh is saturated
            self.head.weight.mul_(0.1)
            self.head.bias.zero_()
            if settings.weight_norm and layers:
                # Layer norm drops the size of its input. Beside a large bias, the size shows in the direction.
                self.trunk.get_parameter("0.bias").normal_()
                shorten_rows(self.hidden_weights(), least=0)

    @property
    def input_layer(self) -> nn.Module | None:
        """The dense layer that reads the observation, unless an encoder does."""
        return None if self.encoder is not None else self.trunk[0] if len(self.trunk) else self.head

    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight.detach() for layer in self.trunk if isinstance(layer, nn.Linear)]

    def initial_state(self, batch_size: int) -> Tensor | None:
        make = getattr(self.encoder, "initial_state", None)
        return make(batch_size) if make else None

    def forward(
        self, inputs: Tensor, state: Tensor | None = None, action: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """[B, *input_shape] -> [B, outputs], and the next state."""
        features, state = self._encode(inputs, state)
        if action is not None:
            features = torch.cat([features, action], dim=1)
        return self.head(self.trunk(features)), state

    def _encode(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if self.encoder is None:
            return inputs if inputs.ndim == 2 else inputs.reshape(inputs.shape[0], -1), None
        state = self.initial_state(inputs.shape[0]) if state is None else state
        return (self.encoder(inputs), None) if state is None else self.encoder(inputs, state)

    def _measure_encoder(self) -> int:
        if self.encoder is None:
            return math.prod(self.input_shape)
        if not isinstance(self.encoder, nn.Module):
            raise UsageError(f"The encoder must be a torch.nn.Module, not {type(self.encoder).__name__}.")
        self.encoder.eval()
        with torch.no_grad():
            features, _ = self._encode(torch.zeros(2, *self.input_shape), None)
        self.encoder.train()
        if features.ndim != 2:
            raise UsageError(f"The encoder must return [batch, features], not {list(features.shape)}: flatten it.")
        return features.shape[1]
