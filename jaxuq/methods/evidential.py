"""Deep evidential regression: both kinds of uncertainty from one pass."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import losses
from jaxuq.errors import check_choice, check_positive
from jaxuq.methods._last_layer import LastLayer, design
from jaxuq.methods.base import Task
from jaxuq.methods.neural import Neural
from jaxuq.networks import Output
from jaxuq.predictive import Predictive

REG_WEIGHTS = (0.001, 0.01, 0.1, 1.0)
_RIDGES = np.logspace(-6, 4, 31)  # Relative to the mean eigenvalue.
_USUAL_LEVERAGE = 0.1
_MOST_FEATURES = 256


@dataclasses.dataclass(frozen=True, repr=False)
class Evidential(Neural):
    """A normal-inverse-gamma head (Amini et al. 2020, arXiv:1910.02600).

    It predicts Student-t(γ, β(1+ν)/(να), 2α), with aleatoric variance β/(α−1) and epistemic
    variance β/(ν(α−1)). The likelihood cannot tell ν from β, so that split is a heuristic.

    Attributes:
      reg_weight: λ, or several to train side by side and choose from on held-out rows.
      regularizer: "amini" or "meinert"; see `losses.evidential_loss`.
      alpha_offset: the least α, above 1.
      leverage: adds MSE × φᵀ(ΦᵀΦ + τI)⁻¹φ, over the last features φ, to the epistemic variance.
        It is small near the training rows; far from them the head alone often grows surer.
    """

    reg_weight: float | Sequence[float] = REG_WEIGHTS
    regularizer: str = "amini"
    alpha_offset: float = 1.1
    leverage: bool = True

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

    def finish(self, member: dict[str, Any], task: Task, rows: np.ndarray) -> dict[str, Any]:
        if not self.leverage:
            return {}
        layer = LastLayer.measure(self, member, task, rows)
        eigenvalues, basis = layer._replace(features=_thinned(layer.features)).spectrum()
        ridges = eigenvalues.mean() * _RIDGES
        # The weakest ridge that leaves the training rows little leverage, however few they are.
        mean_leverage = (eigenvalues / (eigenvalues + ridges[:, None])).sum(1) / len(rows)
        ridge = ridges[np.argmax(mean_leverage <= _USUAL_LEVERAGE)]
        found = {"noise": layer.noise, "whitening": basis / np.sqrt(eigenvalues + ridge)}
        return {name: value.astype(np.float32) for name, value in found.items()}

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        gamma, nu, alpha, beta = self._parameters(output.raw)
        doubt = beta / nu
        if self.leverage:
            whitened = design(_thinned(output.features)) @ member["whitening"]
            doubt += (alpha - 1) * (whitened**2).sum(1, keepdims=True) * member["noise"]
        scale = jnp.sqrt((beta + doubt) / alpha)
        return Predictive.student_t(gamma, scale, 2 * alpha, epistemic_share=doubt / (beta + doubt))

    def _parameters(self, raw: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        return losses.evidential_parameters(raw, alpha_offset=self.alpha_offset)


def _thinned(features: Any) -> Any:
    """Evenly spaced features, few enough for a quick eigendecomposition."""
    return features[:, :: -(-features.shape[1] // _MOST_FEATURES)]
