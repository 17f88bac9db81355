"""Deep evidential regression: both kinds of uncertainty from one pass."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxuq import losses
from jaxuq.errors import check_choice, check_positive
from jaxuq.methods.neural import Neural
from jaxuq.networks import Output
from jaxuq.predictive import Predictive

REG_WEIGHTS = (0.001, 0.01, 0.1, 1.0)


@dataclasses.dataclass(frozen=True, repr=False)
class Evidential(Neural):
    """A normal-inverse-gamma head (Amini et al. 2020, arXiv:1910.02600).

    It predicts Student-t(γ, β(1+ν)/(να), 2α), with aleatoric variance β/(α−1) and epistemic
    variance β/(ν(α−1)). The likelihood cannot tell ν from β, so that split is a heuristic.

    Attributes:
      reg_weight: λ, or several to train side by side and choose from on held-out rows.
      regularizer: "amini" or "meinert"; see `losses.evidential_loss`.
      alpha_offset: the least α, above 1.
    """

    reg_weight: float | Sequence[float] = REG_WEIGHTS
    regularizer: str = "amini"
    alpha_offset: float = 1.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reg_weight is None or isinstance(self.reg_weight, Sequence):
            object.__setattr__(self, "reg_weight", tuple(self.reg_weight or REG_WEIGHTS))
        for value in self.candidates()["reg_weight"]:
            check_positive("reg_weight", value, or_zero=True)
        check_choice("regularizer", self.regularizer, ("amini", "meinert"))
        check_positive("alpha_offset − 1", self.alpha_offset - 1)

    def head_width(self) -> int:
        return 4

    def candidates(self) -> dict[str, Sequence[float]]:
        given = self.reg_weight
        return {"reg_weight": given if isinstance(given, Sequence) else (given,)}

    def loss(self, raw: jax.Array, y: jax.Array, drawn: Any) -> jax.Array:
        return losses.evidential_loss(
            *self._parameters(raw), y, reg_weight=drawn, regularizer=self.regularizer
        )

    def recorded(self, raw: jax.Array) -> dict[str, jax.Array]:
        return {"epistemic_share": 1 / (1 + self._parameters(raw)[1])}

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        gamma, nu, alpha, beta = self._parameters(output.raw)
        scale = jnp.sqrt(beta * (1 + nu) / (nu * alpha))
        return Predictive.student_t(gamma, scale, 2 * alpha, epistemic_share=1 / (1 + nu))

    def _parameters(self, raw: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        return losses.evidential_parameters(raw, alpha_offset=self.alpha_offset)
