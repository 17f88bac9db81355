"""The Flax modules that the saved models of every format version were trained with."""

import flax.linen as nn


class Convolutional(nn.Module):
    activation: object = nn.relu

    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Conv(4, (3, 3))(x))
        return nn.Dropout(0.1, deterministic=not train)(self.activation(x)).mean((1, 2))


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(6)(x))
