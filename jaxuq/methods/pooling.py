"""Weighs several methods' predictions by how well they do on held-out rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, as_rank, namespace
from jaxuq.distributions import Predictive
from jaxuq.priors import Prior, maximize_posterior
from jaxuq.records import record

_LOGIT_STD = 2.5
_CRPS_WEIGHT = 4  # Of the log CRPS, beside the NLL of a row.
_CORE_WIDTH = 0.9  # That CRPS is a Gaussian's, a little narrower than a pool with heavy tails.
_OVERFITTING_ROWS = 400  # On few rows the weights overfit, so the prior is multiplied by 1 + 400/n.
_SHAPE_PRIORS = {
    "precision_exponent": Prior(mean=0, std=1, low=0, high=3, start=0.5),
    "mean_spread": Prior(mean=1, std=0.5, low=0.3, high=1, start=1),
    "log_width": Prior(mean=0, std=math.inf, low=-1, high=0.5, start=-0.1),
}


class _Summary(NamedTuple):
    """Each part's mean and log standard deviation, [parts, *shape]."""

    means: Array
    log_stds: Array

    @classmethod
    def of(cls, parts: Sequence[Predictive]) -> "_Summary":
        moments = [part.moments() for part in parts]
        xp = namespace(moments[0].mean)
        variances = xp.stack([each.aleatoric + each.epistemic for each in moments])
        return cls(xp.stack([each.mean for each in moments]), xp.log(variances + 1e-30) / 2)


@record("jaxuq.methods.Pooling")
class Pooling:
    """A mixture of parts, with weights ∝ exp(logit) / σ^precision_exponent for each row.

    Attributes:
      logits: [parts, outputs].
      mean_log_std: of each part on held-out rows, [parts, outputs]; σ is relative to it.
      precision_exponent: how much a part gains where its variance is lower than usual, [outputs].
      mean_spread: the factor on the distances between the parts' means, [outputs].
      width: the factor on every component's scale, [outputs].
    """

    logits: Array
    mean_log_std: Array
    precision_exponent: Array
    mean_spread: Array
    width: Array

    @classmethod
    def equal(cls, parts: int, outputs: int) -> "Pooling":
        """The plain mixture."""
        zeros, ones = np.zeros((parts, outputs)), np.ones(outputs)
        return cls(zeros, zeros.copy(), 0 * ones, ones, ones.copy())

    @classmethod
    def fit(
        cls,
        parts: Sequence[Predictive],
        y: np.ndarray,
        weight: np.ndarray,
        prior_logits: Sequence[float],
        reshape: bool,
    ) -> "Pooling":
        """From predictions of held-out rows [n, outputs], with weights of mean one.

        Unless `reshape`, only the logits are fitted, by likelihood, for a plain mixture.
        """
        outputs = [
            _fit_output([part[:, i] for part in parts], y[:, i], weight, prior_logits, reshape)
            for i in range(y.shape[1])
        ]
        return jax.tree.map(lambda *fields: np.stack(fields, axis=-1), *outputs)

    def shares(self) -> Array:
        """Each part's weight on a usual row, [parts, outputs]."""
        return _softmax(self.logits)

    def keep(self, parts: np.ndarray) -> "Pooling":
        """The pooling of only the parts with these numbers."""
        return dataclasses.replace(
            self, logits=self.logits[parts], mean_log_std=self.mean_log_std[parts]
        )

    def __call__(self, parts: Sequence[Predictive], summary: _Summary | None = None) -> Predictive:
        """The pooled prediction."""
        means, log_stds = summary or _Summary.of(parts)
        xp, rank = namespace(means), means.ndim
        # Bounded, so that far from the data a part cannot win by failing to widen.
        narrowing = xp.clip(self.mean_log_std[:, None] - log_stds, 0, None)
        weights = _softmax(
            self.logits[:, None] + as_rank(self.precision_exponent, rank) * narrowing
        )
        pooled_mean = (weights * means).sum(0, keepdims=True)
        moves = (1 - as_rank(self.mean_spread, rank)) * (pooled_mean - means)
        pairs = zip(parts, moves, strict=True)
        moved = [part.affine(move, 1.0).stretch(self.width) for part, move in pairs]
        return Predictive.mixture(moved, list(weights))


def _fit_output(
    parts: list[Predictive],
    y: np.ndarray,
    weight: np.ndarray,
    prior_logits: Sequence[float],
    reshape: bool,
) -> Pooling:
    summary, rows = _Summary.of(parts), len(y)
    alone = np.array([weight @ part.log_prob(y) for part in parts]) / rows
    starts = np.maximum(2 * (alone - alone.max()), -1) + 0.5
    logit_priors = {f"logit {i}": Prior(0, 1, -3, 3, start) for i, start in enumerate(starts)}
    firmness = math.sqrt(1 + _OVERFITTING_ROWS / rows)
    priors = (_SHAPE_PRIORS if reshape else {}) | logit_priors
    priors = {name: prior._replace(std=prior.std / firmness) for name, prior in priors.items()}

    def decode(values: dict[str, float]) -> Pooling:
        values = {name: prior.mean for name, prior in _SHAPE_PRIORS.items()} | values
        return Pooling(
            logits=prior_logits + _LOGIT_STD * np.array([values[name] for name in logit_priors]),
            mean_log_std=summary.log_stds.mean(1),
            precision_exponent=np.asarray(values["precision_exponent"], float),
            mean_spread=np.asarray(values["mean_spread"], float),
            width=np.asarray(np.exp(values["log_width"])),
        )

    def log_likelihood(values: dict[str, float]) -> float:
        pooled = decode(values)(parts, summary)
        likelihood = float(weight @ pooled.log_prob(y))
        if not reshape:  # A plain mixture may have several modes; the CRPS below assumes one.
            return likelihood
        # The likelihood alone would trade away accuracy on the hardest rows.
        mean, aleatoric, epistemic = pooled.moments()
        std = _CORE_WIDTH * np.sqrt(aleatoric + epistemic) + 1e-30
        crps = std * (special.mean_distance((y - mean) / std) - special.half_mean_difference())
        return likelihood - _CRPS_WEIGHT * rows * float(np.log(weight @ crps))

    return decode(maximize_posterior(log_likelihood, priors, rows, tolerance=2e-5, iterations=30))


def _softmax(logits: Array) -> Array:
    weights = namespace(logits).exp(logits - logits.max(0, keepdims=True))
    return weights / weights.sum(0, keepdims=True)
