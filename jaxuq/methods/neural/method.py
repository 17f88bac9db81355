"""A neural method: a likelihood × a network × a way to infer."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

import flax.linen as nn
import jax

from jaxuq import likelihoods
from jaxuq.arrays import Array
from jaxuq.data.features import Features
from jaxuq.distributions import Predictive
from jaxuq.errors import check_count
from jaxuq.likelihoods.base import OwnSupport
from jaxuq.methods.base import Fit, Method, Task
from jaxuq.methods.neural.inference import Inference, SingleFit
from jaxuq.methods.neural.members import Architecture, Members
from jaxuq.methods.neural.objective import Objective
from jaxuq.methods.neural.selection import Plan, train_and_select
from jaxuq.methods.neural.weight_posterior import WeightPosterior
from jaxuq.networks import MLP, as_network
from jaxuq.registry import register
from jaxuq.settings import check_settings
from jaxuq.training import Training

# A Linen, NNX or Equinox module, a `Network`, or `(init, apply)`; those libraries are optional.
NetworkLike: TypeAlias = Any
DEFAULT_NETWORK = MLP(activation=jax.nn.silu)
_HELD_OUT_ROWS = 15_000  # Each fold costs a network, so fewer are held out than by other methods.
_FEW_ROWS = 400


@register("jaxuq.methods.Neural")
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Neural(Method[Members]):
    """Trains a network with a linear head under a likelihood.

        Neural(likelihood=likelihoods.StudentT(), inference=Dropout(0.1), members=5)

    Attributes:
      likelihood: what the head's values mean, and their loss.
      network: from inputs to features; see `networks.as_network`.
      training: the recipe.
      inference: how a trained network predicts.
      members: networks from different seeds, whose predictions are mixed.
    """

    likelihood: likelihoods.Likelihood = likelihoods.Gaussian()  # noqa: RUF009
    network: NetworkLike = DEFAULT_NETWORK
    training: Training = Training()  # noqa: RUF009
    inference: Inference = SingleFit()  # noqa: RUF009
    members: int = 1

    pools_folds: ClassVar[bool] = True
    _bypassed: ClassVar[tuple[str, ...]] = ("train",)

    def __post_init__(self) -> None:
        kinds = {"likelihood": likelihoods.Likelihood, "training": Training, "inference": Inference}
        for name, kind in kinds.items():
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"{name} must be an instance of {kind.__name__}; got {value!r}")
        check_settings(self.likelihood)
        check_count("the likelihood's width", self.likelihood.width)
        check_count("members", self.members)
        if not isinstance(self.network, nn.Module):  # Its adapter is hashable, as it may not be.
            object.__setattr__(self, "network", as_network(self.network))
        if isinstance(self.inference, WeightPosterior) and not self.likelihood.has_density:
            raise TypeError(f"{self.inference!r} needs a density, which {self.likelihood!r} lacks")
        if self.training.frozen and getattr(self.inference, "moves_all_weights", False):
            raise ValueError(f"{self.inference!r} moves every weight, so none can be frozen")
        self.architecture()

    def architecture(self) -> Architecture:
        """The network, likelihood and inference, with the settings that they share settled."""
        inference, network = self.inference.bind(self.network)
        return Architecture(as_network(network), self.likelihood, inference)

    def candidates(self) -> dict[str, Sequence[float]]:
        """A numeric field of the likelihood and values for it, which train side by side."""
        return {}

    @property
    def widens_outside(self) -> bool:
        return self.members > 1 or self.inference.widens_outside

    @property
    def support(self) -> OwnSupport | None:
        return self.likelihood.support

    @property
    def is_network(self) -> bool:
        return True

    @property
    def takes_other_lengths(self) -> bool:
        return not isinstance(self.network, MLP)

    def announce(self) -> None:
        self.inference.announce()

    def loadings(self, state: Members, x: Array) -> Array:
        return state.loadings(x)

    def encode(self, features: Features) -> Array:
        return features.dense32

    def train(self, task: Task) -> Members:
        return Neural.cross_fit_seeds(self, [task.replace(refit=True)])[0].final_state()

    def predict(self, state: Members, x: Array) -> Predictive:
        return state.predict(x)

    def holds_rows(self, state: Members) -> bool:
        return False

    def cross_fit(self, task: Task) -> Fit[Members]:
        return Neural.cross_fit_seeds(self, [task])[0]

    def cross_fit_seeds(self, tasks: Sequence[Task]) -> list[Fit[Members]]:
        *_, last = train_and_select(self.plan(tasks[0]), tasks)
        if not isinstance(self.inference, WeightPosterior):
            return last
        pairs = zip(last, tasks, strict=True)
        return [self.inference.extend(*pair, self.training, self.predict) for pair in pairs]

    def stages(self, task: Task) -> Iterator[Fit[Members]]:
        if isinstance(self.inference, WeightPosterior):
            return super().stages(task)
        return (fits[0] for fits in train_and_select(self.plan(task), [task]))

    def plan(self, task: Task | None = None) -> Plan:
        """What the training loop is to run."""
        swept, values = next(iter(self.candidates().items()), (None, (0.0,)))
        architecture = self.architecture()
        if task:
            if "reg_weight" in task.guidance.sweep:
                swept = "reg_weight"
            # An MLP takes the packed rows as they are.
            layout = task.guidance.layout if self.takes_other_lengths else None
            axes = task.y.ndim - 1 if task.y.ndim > 2 else 0
            architecture = dataclasses.replace(architecture, layout=layout, position_axes=axes)
        objective = Objective(architecture, self.training.for_step(), swept)
        label = type(self).__name__
        return Plan(label, objective, self.training, self.members, values, self.predict)

    def classifiers(self) -> list[Method[Any]]:
        head = likelihoods.Bernoulli()
        return [Neural(likelihood=head, network=self.network, training=self.training)]

    def fold_count(self, rows: int, calibrate: bool) -> int:
        sweeps = any(len(values) > 1 for values in self.candidates().values())
        if not (calibrate or sweeps or self.training.epochs is None):
            return 0
        return min(math.ceil(_HELD_OUT_ROWS / rows), 10 if rows < _FEW_ROWS else 5)
