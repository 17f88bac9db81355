"""The named neural methods: each fixes a likelihood and a way to infer."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Literal

import jax

from jaxuq import likelihoods
from jaxuq.errors import check_choice, check_positive
from jaxuq.likelihoods import Likelihood
from jaxuq.methods.neural.dropout import Dropout
from jaxuq.methods.neural.full_laplace import FullLaplace
from jaxuq.methods.neural.inference import Inference, SingleFit
from jaxuq.methods.neural.last_layer import LastLayerLaplace, Leverage
from jaxuq.methods.neural.method import Neural
from jaxuq.networks import MLP
from jaxuq.registry import register

SMALL_NETWORK = MLP((50,), jax.nn.silu)  # For methods whose cost or bias grows with the weights.
REG_WEIGHTS = (0.001, 0.01, 0.1, 1.0)


@dataclasses.dataclass(frozen=True, repr=False)
class Preset(Neural):
    """A `Neural` whose likelihood and inference follow from its own fields."""

    likelihood: Likelihood = dataclasses.field(init=False, repr=False)
    inference: Inference = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        likelihood, inference = self.parts()
        object.__setattr__(self, "likelihood", likelihood)
        object.__setattr__(self, "inference", inference)
        super().__post_init__()

    @abc.abstractmethod
    def parts(self) -> tuple[Likelihood, Inference]:
        """The two values that the fields stand for."""


@register("jaxuq.methods.Point")
@dataclasses.dataclass(frozen=True, repr=False)
class Point(Preset):
    """The baseline: N(network(x), σ²), where σ is the root mean squared training error."""

    def parts(self) -> tuple[Likelihood, Inference]:
        return likelihoods.SquaredError(), SingleFit()


@register("jaxuq.methods.Laplace")
@dataclasses.dataclass(frozen=True, repr=False)
class Laplace(Preset):
    """A point network with a Gaussian posterior over its weights.

    Attributes:
      layers: "last" for `LastLayerLaplace`, or "all" for `FullLaplace`.
    """

    layers: Literal["last", "all"] = "last"

    def parts(self) -> tuple[Likelihood, Inference]:
        check_choice("layers", self.layers, ("last", "all"))
        inference = LastLayerLaplace() if self.layers == "last" else FullLaplace()
        return likelihoods.SquaredError(), inference


@register("jaxuq.methods.Quantiles")
@dataclasses.dataclass(frozen=True, repr=False)
class Quantiles(Preset):
    """Quantile regression, for noise of any shape; see `likelihoods.Quantiles`."""

    levels: Sequence[float] = likelihoods.Quantiles.levels

    def parts(self) -> tuple[Likelihood, Inference]:
        head = likelihoods.Quantiles(self.levels)
        object.__setattr__(self, "levels", head.levels)
        return head, SingleFit()


@register("jaxuq.methods.MCDropout")
@dataclasses.dataclass(frozen=True, repr=False)
class MCDropout(Preset):
    """The mean and spread of a point network's passes; `Dropout` describes the fields."""

    rate: float | None = None
    passes: int = 30

    def parts(self) -> tuple[Likelihood, Inference]:
        return likelihoods.SquaredError(), Dropout(self.rate, self.passes)


@register("jaxuq.methods.Gaussian")
@dataclasses.dataclass(frozen=True, repr=False)
class Gaussian(Preset):
    """A mean and a noise level for each row; `likelihoods.Gaussian` describes the fields."""

    parameterization: Literal["log_std", "log_var"] = "log_std"
    beta: float = 0.0

    def parts(self) -> tuple[Likelihood, Inference]:
        return likelihoods.Gaussian(self.parameterization, self.beta), SingleFit()


@register("jaxuq.methods.StudentT")
@dataclasses.dataclass(frozen=True, repr=False)
class StudentT(Preset):
    """Heavy-tailed noise, with one mode or several; see `likelihoods.StudentT`."""

    components: int = 1
    df: float = 6.0
    beta: float = 0.5

    def parts(self) -> tuple[Likelihood, Inference]:
        return likelihoods.StudentT(self.components, self.df, self.beta), SingleFit()


@register("jaxuq.methods.PPO")
@dataclasses.dataclass(frozen=True, repr=False)
class PPO(Preset):
    """A Gaussian policy, trained by proximal policy optimisation; see `likelihoods.Policy`."""

    reward: Literal["squared_error", "crps"] = "squared_error"
    samples: int = 100
    updates: int = 2
    clip: float = 0.2
    entropy_weight: float | None = None

    def parts(self) -> tuple[Likelihood, Inference]:
        fields = (self.reward, self.samples, self.updates, self.clip, self.entropy_weight)
        return likelihoods.Policy(*fields), SingleFit()


@register("jaxuq.methods.Evidential")
@dataclasses.dataclass(frozen=True, repr=False)
class Evidential(Preset):
    """Both kinds of uncertainty from one pass; see `likelihoods.Evidential`.

    Attributes:
      reg_weight: λ, or several to train side by side and choose from on held-out rows.
      regularizer: "amini" or "meinert"; see `losses.evidential_loss`.
      alpha_offset: the least α, above 1.
      leverage: adds `Leverage`, since far from the data the head alone often grows more certain.
    """

    reg_weight: float | Sequence[float] = REG_WEIGHTS
    regularizer: Literal["amini", "meinert"] = "amini"
    alpha_offset: float = 1.1
    leverage: bool = True

    def __post_init__(self) -> None:
        if self.reg_weight is None or isinstance(self.reg_weight, Sequence):
            object.__setattr__(self, "reg_weight", tuple(self.reg_weight or REG_WEIGHTS))
        for value in self.candidates()["reg_weight"]:
            check_positive("reg_weight", value, or_zero=True)
        super().__post_init__()

    def parts(self) -> tuple[Likelihood, Inference]:
        # Each run gets its λ from `candidates`, so that all values share one compiled program.
        head = likelihoods.Evidential(regularizer=self.regularizer, alpha_offset=self.alpha_offset)
        return head, Leverage() if self.leverage else SingleFit()

    def candidates(self) -> dict[str, Sequence[float]]:
        given = self.reg_weight
        return {"reg_weight": given if isinstance(given, Sequence) else (given,)}
