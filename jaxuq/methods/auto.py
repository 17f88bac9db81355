"""The default: a stack of varied networks, neighbours, Gaussian processes and a linear model."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxuq import kernels
from jaxuq.errors import check_positive
from jaxuq.methods.base import Fit, Task
from jaxuq.methods.kernel.gp import GP
from jaxuq.methods.kernel.sparse_gp import SparseGP
from jaxuq.methods.linear import Linear
from jaxuq.methods.neural.neighbors import Neighbors
from jaxuq.methods.neural.presets import StudentT
from jaxuq.methods.ranked import Ranked
from jaxuq.methods.stack import Part, Pool, PoolMethod, Stack
from jaxuq.networks import ACTIVATIONS, MLP
from jaxuq.registry import register
from jaxuq.training import Training
from jaxuq.training.recipe import Precision


class NetworkSettings(NamedTuple):
    """Fields of `MLP`, `Training` and `StudentT`."""

    periodic: float
    activation: str
    weight_decay: float
    beta: float
    components: int = 1


class Settings(NamedTuple):
    """Every number that shapes the preset."""

    few_rows: int = 2_000  # Below it there are ten folds.
    many_rows: int = 200_000  # From here there are two folds, not four, and no GP.
    exact_rows: int = 2_500  # More get one GP on inducing points, not two exact ones.
    inducing: int = 500
    tuning_rows: int = 800  # For a GP's hyperparameters.
    neighbor_rows: tuple[int, int] = (100, 50_000)
    distance_inputs: int = 300  # With more, there are no neighbours, and GPs only on few rows.
    least_held_rows: int = 3_000  # Folds are added until about this many rows are held out.
    periodic_inputs: int = 150  # More inputs get no periodic embedding.
    linear_inputs: int = 3_000
    linear_logit: float = 1.5  # On few rows, its held-out score is the least inflated by tuning.
    length_scale_pooling: float = 1.0
    soft_clip: float = 3.0
    # On few rows a bounded activation generalises better than decay alone.
    smooth_on_few_rows: NetworkSettings = NetworkSettings(0.0, "tanh", 0.1, beta=0.25)
    smooth: NetworkSettings = NetworkSettings(0.0, "silu", 0.15, beta=0.25)
    periodic: NetworkSettings = NetworkSettings(0.3, "silu", 0.03, beta=0.0)
    mixture: NetworkSettings = NetworkSettings(1.2, "silu", 0.05, beta=0.25, components=3)
    classifier: NetworkSettings = NetworkSettings(0.0, "silu", 0.1, beta=0.0)


SETTINGS = Settings()


@register("jaxuq.methods.Auto")
@dataclasses.dataclass(frozen=True, repr=False)
class Auto(PoolMethod):
    """A `Stack` whose parts are chosen by the size of the table.

    Attributes:
      effort: about the factor on the training time; more buys longer and more networks.
      precision: of the networks' training, as in `Training`.
      keep_rows: False leaves out the parts that store training rows, and the held-out targets.
    """

    effort: float = 1.0
    precision: Precision = "float32"
    keep_rows: bool = True

    def __post_init__(self) -> None:
        check_positive("effort", self.effort)
        Training(precision=self.precision)

    @property
    def recalls_matches(self) -> bool:
        return self.keep_rows

    @property
    def may_keep_rows(self) -> bool:
        return self.keep_rows

    def stack(self, rows: int, inputs: int, least_members: int = 1) -> Stack:
        """The stack for a table of this size."""
        if rows < 2:
            return Stack({"linear": Linear()})
        few = rows < SETTINGS.few_rows
        steps = math.ceil(Training.usual_steps(rows) * self.effort**0.5)
        members = max(least_members, round(self.effort**0.5) if few else 1)

        def network(own: NetworkSettings) -> StudentT:
            module = MLP(
                activation=ACTIVATIONS[own.activation],
                periodic=own.periodic if inputs <= SETTINGS.periodic_inputs else 0.0,
                soft_clip=SETTINGS.soft_clip,
            )
            recipe = Training(
                weight_decay=own.weight_decay, max_steps=steps, precision=self.precision
            )
            return StudentT(
                own.components, beta=own.beta, network=module, training=recipe, members=members
            )

        parts: dict[str, Part] = {
            "smooth network": network(SETTINGS.smooth_on_few_rows if few else SETTINGS.smooth),
            "periodic network": network(SETTINGS.periodic),
            "mixture network": network(SETTINGS.mixture),
        }
        if self.keep_rows:
            parts |= self._parts_with_rows(rows, inputs)
        if inputs > SETTINGS.linear_inputs:
            return Stack(parts)
        return Stack(parts | {"linear": Linear()}, {"linear": SETTINGS.linear_logit})

    def _parts_with_rows(self, rows: int, inputs: int) -> dict[str, Part]:
        parts: dict[str, Part] = {}
        is_narrow, (fewest, most) = inputs <= SETTINGS.distance_inputs, SETTINGS.neighbor_rows
        if is_narrow and fewest <= rows <= most:
            usual = Neighbors().training
            steps = math.ceil((usual.max_steps or 0) * self.effort**0.5)
            parts["neighbors"] = Neighbors(training=dataclasses.replace(usual, max_steps=steps))
        smooth, rough = (
            kernels.Constant() * shape(per_input=inputs < rows)
            for shape in (kernels.Matern32, kernels.Matern12)
        )
        pooling, tuning_rows = SETTINGS.length_scale_pooling, SETTINGS.tuning_rows
        tuning_rows = math.ceil(tuning_rows * self.effort**0.25)
        if rows <= (SETTINGS.exact_rows if is_narrow else SETTINGS.few_rows) * self.effort**0.25:
            parts["smooth gp"] = Ranked(GP(smooth, pooling=pooling, tuning_rows=tuning_rows))
            parts["rough gp"] = GP(rough, pooling=pooling, tuning_rows=tuning_rows)
        elif is_narrow and rows < SETTINGS.many_rows:
            inducing = math.ceil(SETTINGS.inducing * self.effort**0.5)
            sparse = SparseGP(smooth, pooling=pooling, inducing=inducing, tuning_rows=tuning_rows)
            parts["smooth gp"] = Ranked(sparse)
        return parts

    def classifier(self) -> Part:
        own = SETTINGS.classifier
        module = MLP(activation=ACTIVATIONS[own.activation], soft_clip=SETTINGS.soft_clip)
        recipe = Training(weight_decay=own.weight_decay, precision=self.precision)
        return StudentT(network=module, training=recipe).classifier()

    def fold_count(self, rows: int, calibrate: bool) -> int:
        usual = 10 if rows < SETTINGS.few_rows else 4 if rows < SETTINGS.many_rows else 2
        count = max(usual * self.effort**0.5, SETTINGS.least_held_rows / rows)
        return int(np.clip(round(count), 2, 10))

    def cross_fit(self, task: Task) -> Fit[Pool]:
        # Where the folds' networks cannot be pooled, two members stand in for that ensemble.
        least_members = 1 if task.folds_cover_rows else 2
        return self.stack(len(task.y), task.x[:1].dense.size, least_members).cross_fit(task)
