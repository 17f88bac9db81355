"""The training recipe and the one minibatch loop."""

from jaxuq.training.recipe import Training

__all__ = ["Training"]
