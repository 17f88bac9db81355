"""The default: a stack of varied networks, neighbours, trees, a GP and a linear model."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxuq.errors import check_positive
from jaxuq.methods.base import Fit, Task
from jaxuq.methods.forest import Forest
from jaxuq.methods.kernel.local_gp import LocalGP
from jaxuq.methods.kernel.two_scale import TwoScaleGP
from jaxuq.methods.linear import Linear
from jaxuq.methods.neural.neighbors import Neighbors
from jaxuq.methods.neural.presets import StudentT
from jaxuq.methods.principal import Principal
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
    exact_rows: int = 1_000  # Times the effort; with more, the GP predicts from neighbours.
    most_exact_rows: int = 5_000
    neighbor_rows: tuple[int, int] = (100, 50_000)  # For the forest too.
    distance_inputs: int = 300  # With more, the only part that keeps rows is the exact GP.
    least_held_rows: int = 3_000  # Folds are added until about this many rows are held out.
    periodic_inputs: int = 150  # More inputs get no periodic embedding.
    linear_inputs: int = 3_000
    wide_inputs_per_row: int = 2  # With more, and over `distance_inputs`, a table is wide.
    components: int = 16  # The principal ones, which are all that a wide table's networks see.
    linear_logit: float = 1.5  # On few rows, its held-out score is the least inflated by tuning.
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
    def reads_windows(self) -> bool:
        return True

    @property
    def is_one_program(self) -> bool:
        return True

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
        if few and inputs > max(SETTINGS.distance_inputs, SETTINGS.wide_inputs_per_row * rows):
            return self._wide_stack(rows, least_members)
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

    def _wide_stack(self, rows: int, least_members: int) -> Stack:
        """Networks would learn the noise of so many inputs; a GP and a line can take them all."""
        narrow = self.stack(rows, SETTINGS.components, least_members)
        leading = {name: part for name, part in narrow.parts if name.endswith("network")}
        whole: dict[str, Part] = {"linear": Linear()}
        if self.keep_rows:
            leading["gp"] = process = TwoScaleGP(steps=self._gp_steps())
            whole["gp"] = Ranked(Principal(process))
        whole["principal components"] = Principal(Stack(leading), SETTINGS.components)
        return Stack(whole, {"linear": SETTINGS.linear_logit})

    def _gp_steps(self) -> int:
        return math.ceil(TwoScaleGP.steps * self.effort**0.5)

    def _parts_with_rows(self, rows: int, inputs: int) -> dict[str, Part]:
        parts: dict[str, Part] = {}
        is_narrow, (fewest, most) = inputs <= SETTINGS.distance_inputs, SETTINGS.neighbor_rows
        if is_narrow and fewest <= rows <= most:
            usual = Neighbors().training
            steps = math.ceil((usual.max_steps or 0) * self.effort**0.5)
            parts["neighbors"] = Neighbors(training=dataclasses.replace(usual, max_steps=steps))
            parts["forest"] = self._forest()
        steps = self._gp_steps()
        exact_rows = SETTINGS.exact_rows * max(1, self.effort) if is_narrow else SETTINGS.few_rows
        if rows <= min(exact_rows, SETTINGS.most_exact_rows):
            parts["gp"] = Ranked(TwoScaleGP(steps=steps))
        elif is_narrow and rows < SETTINGS.many_rows:
            parts["gp"] = Ranked(LocalGP(steps=steps))
        if is_narrow and fewest <= rows <= SETTINGS.most_exact_rows:
            parts["interpolating gp"] = Ranked(LocalGP(16, steps, noise_factor=0.01))
        return parts

    def _forest(self) -> Forest:
        return Forest(4 * math.ceil(Forest.trees * self.effort**0.5 / 4))

    def classifiers(self) -> list[Part]:
        own = SETTINGS.classifier
        module = MLP(activation=ACTIVATIONS[own.activation], soft_clip=SETTINGS.soft_clip)
        recipe = Training(weight_decay=own.weight_decay, precision=self.precision)
        networks = StudentT(network=module, training=recipe).classifiers()
        return [*networks, self._forest()] if self.keep_rows else networks

    def fold_count(self, rows: int, calibrate: bool) -> int:
        usual = 10 if rows < SETTINGS.few_rows else 4 if rows < SETTINGS.many_rows else 2
        count = max(usual * self.effort**0.5, SETTINGS.least_held_rows / rows)
        return int(np.clip(round(count), 2, 10))

    def cross_fit(self, task: Task) -> Fit[Pool]:
        # Where the folds' networks cannot be pooled, two members stand in for that ensemble.
        least_members = 1 if task.folds_cover_rows else 2
        return self.stack(task.all_rows, task.x[:1].dense.size, least_members).cross_fit(task)
