"""Deep evidential regression: both kinds of uncertainty from one pass."""

import dataclasses
from typing import Literal

import jax

from jaxuq import losses
from jaxuq.distributions import Predictive
from jaxuq.errors import check_choice, check_positive
from jaxuq.likelihoods.base import Likelihood
from jaxuq.registry import register


@register("jaxuq.likelihoods.Evidential")
@dataclasses.dataclass(frozen=True, repr=False)
class Evidential(Likelihood):
    """A normal-inverse-gamma head (Amini et al. 2020, arXiv:1910.02600).

    It predicts Student-t(γ, β(1+ν)/(να), 2α), with aleatoric variance β/(α−1) and epistemic
    variance β/(ν(α−1)). The likelihood cannot tell ν from β, so that split is a heuristic.

    Attributes:
      reg_weight: λ in `losses.evidential_loss`.
      regularizer: "amini" or "meinert".
      alpha_offset: the least α, above 1.
    """

    reg_weight: float = 0.01
    regularizer: Literal["amini", "meinert"] = "amini"
    alpha_offset: float = 1.1
    width = 4

    def __post_init__(self) -> None:
        check_positive("reg_weight", self.reg_weight, or_zero=True)
        check_choice("regularizer", self.regularizer, ("amini", "meinert"))
        check_positive("alpha_offset − 1", self.alpha_offset - 1)

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        return losses.evidential_loss(
            *self._parameters(raw), y, reg_weight=self.reg_weight, regularizer=self.regularizer
        )

    def predictive(self, raw: jax.Array) -> Predictive:
        return Predictive.from_evidential(*self._parameters(raw))

    def diagnostics(self, raw: jax.Array) -> dict[str, jax.Array]:
        _, nu, _, _ = self._parameters(raw)
        return {"epistemic_share": 1 / (1 + nu)}

    def _parameters(self, raw: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        return losses.evidential_parameters(raw, alpha_offset=self.alpha_offset)
