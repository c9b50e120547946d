"""Which optimiser updates each array, at what share of the rate and with what decay."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from yolo.components import Optimizer
from yolo.components.optimizers import Muon
from yolo.config.registry import call
from yolo.darknet.layers import Convolution
from yolo.darknet.network import Network
from yolo.darknet.weights import KERNEL_ROLES
from yolo.training.planning.recipes import Recipe


@dataclass(frozen=True, eq=False)
class Update:
    """How an array is trained. Arrays that are trained alike share one, and so share its traces."""

    optimizer: Optimizer
    learning_rate_factor: float
    decay: float
    decays_through_gradient: bool

    @property
    def slots(self) -> Sequence[str]:
        return getattr(self.optimizer, "slots", ())

    def apply(
        self, variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor, slots: Sequence[tf.Variable]
    ) -> None:
        if self.learning_rate_factor != 1:
            rate *= self.learning_rate_factor
        if self.decay and self.decays_through_gradient:
            gradient += self.decay * variable
        elif self.decay:
            variable.assign(variable * (1 - rate * self.decay))
        call(self.optimizer, variable, gradient=gradient, rate=rate, step=step, slots=slots)


def choose_updates(network: Network, recipe: Recipe, frozen_layers: int) -> dict[str, Update]:
    """The update of each trained array."""
    updates, others = {}, recipe.optimizer
    kinds: dict[tuple[int, float, float], Update] = {}
    while isinstance(others, Muon):
        others = others.fallback
    first = next(layer for layer in network.layers if layer.floats)
    outer = {first.index, *(network.predictor(head).index for head in network.heads)}
    for layer in network.layers[frozen_layers:]:
        is_hidden = isinstance(layer, Convolution) and layer.groups == 1 and layer.index not in outer
        for role in layer.array_shapes():
            if role not in ("mean", "variance"):
                is_kernel = role in KERNEL_ROLES
                optimizer = recipe.optimizer if is_kernel and is_hidden else others
                share, decay = recipe.learning_rate_factor(layer, is_kernel), recipe.settings.weight_decay * is_kernel
                update = Update(optimizer, share, decay, recipe.decays_through_gradient)
                updates[f"{layer.name}/{role}"] = kinds.setdefault((id(optimizer), share, decay), update)
    return updates
