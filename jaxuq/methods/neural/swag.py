"""A Gaussian over the weights, from where the optimiser wanders at a constant rate."""

import dataclasses

import numpy as np

from jaxuq.errors import check_count, check_positive
from jaxuq.likelihoods import Gaussian, Likelihood
from jaxuq.methods.neural.inference import Inference, Member
from jaxuq.methods.neural.presets import Preset
from jaxuq.methods.neural.weight_posterior import (
    PosteriorObjective,
    Trained,
    WeightPosterior,
    flatten,
)
from jaxuq.registry import register
from jaxuq.training import Training


@register("jaxuq.methods.WeightAveraging")
@dataclasses.dataclass(frozen=True, repr=False)
class WeightAveraging(WeightPosterior):
    """SWAG (Maddox et al. 2019, arXiv:1902.02476): N(mean, ½ diagonal + ½ covariance) of iterates.

    Attributes:
      draws: how many networks predict.
      iterates: how many are collected.
      period: steps between two.
      learning_rate: Adam's. It sets the spread, which calibration then corrects.
    """

    draws: int = 20
    iterates: int = 20
    period: int = 25
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        check_count("draws", self.draws, minimum=2)
        check_count("iterates", self.iterates, minimum=2)
        check_count("period", self.period)
        check_positive("learning_rate", self.learning_rate)

    def approximate(self, trained: Trained) -> Member:
        import optax

        recipe = Training(optimizer=optax.adam(self.learning_rate), frozen=trained.recipe.frozen)
        objective = PosteriorObjective(trained.architecture, recipe)
        trainer, iterates = trained.trainer(objective, trained.arrays["params"]), []

        def collect(_: int) -> bool:
            iterates.append(flatten(trainer.variables()["params"], 1)[0])
            return False

        # The first period only settles Adam's moments.
        steps = self.period * (self.iterates + 1)
        pauses = range(2 * self.period, steps + 1, self.period)
        trainer.train(np.ones(steps, np.float32), pauses=pauses, on_pause=collect, saves=False)
        random = np.random.default_rng(trained.task.seed)
        draws = [sample(own, self.draws, random) for own in np.stack(iterates, 1)]
        return trained.with_draws(flatten(trained.arrays["params"], 1)[1](np.stack(draws)))


def sample(iterates: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    """Draws [draws, weights] from the Gaussian of iterates [iterates, weights]."""
    mean, count = iterates.mean(0), len(iterates)
    diagonal = iterates.std(0, ddof=1) * random.normal(size=(draws, len(mean)))
    low_rank = random.normal(size=(draws, count)) @ (iterates - mean) / (count - 1) ** 0.5
    return mean + (diagonal + low_rank) / 2**0.5


@register("jaxuq.methods.SWAG")
@dataclasses.dataclass(frozen=True, repr=False)
class SWAG(Preset):
    """A Gaussian network with `WeightAveraging`, which describes the fields."""

    draws: int = 20
    learning_rate: float = 1e-3

    def parts(self) -> tuple[Likelihood, Inference]:
        return Gaussian(), WeightAveraging(self.draws, learning_rate=self.learning_rate)
