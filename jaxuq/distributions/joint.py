"""Several outputs whose errors go together."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, as_rank, matmul, namespace
from jaxuq.distributions import draws
from jaxuq.distributions.base import Predictive, Values
from jaxuq.distributions.quantiles import Quantiles
from jaxuq.distributions.wrapper import Transparent
from jaxuq.errors import check_fraction
from jaxuq.records import ComparedByContent, record, static
from jaxuq.registry import register

_LEAST_TAIL = 1e-7  # Keeps a probit finite, in float32 too.
_LEAST_ROWS, _LEAST_EIGENVALUE = 10, 1e-4
_COMBINED_DRAWS, _COMBINED_KNOTS = 512, 17


@register("jaxuq.Copula")
@dataclasses.dataclass(frozen=True, eq=False)
class Copula(ComparedByContent):
    """The correlation [outputs, outputs] of the targets' normal scores, the same for all rows."""

    correlation: np.ndarray

    @classmethod
    def fit(cls, prediction: Predictive, y: np.ndarray) -> "Copula":
        """From held-out predictions and their targets [n, outputs], with NaN for a gap."""
        known = ~np.isnan(y)
        scores = np.asarray(normal_scores(prediction, np.where(known, y, prediction.mean())))
        scores, counted = np.where(known, scores, 0), known.astype(float)
        pairs, squares = counted.T @ counted, (scores**2).T @ counted
        correlation = scores.T @ scores / np.sqrt(squares * squares.T + 1e-30)
        correlation = np.where(pairs >= _LEAST_ROWS, correlation, 0)
        np.fill_diagonal(correlation, 1)
        # Pairs that come from different rows need not make a valid matrix.
        eigenvalues, basis = np.linalg.eigh(correlation)
        covariance = basis * np.maximum(eigenvalues, _LEAST_EIGENVALUE) @ basis.T
        return cls(covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))))


@record("jaxuq.Joint")
class Joint(Transparent):
    """The margins of `base`, tied along the last axis by a Gaussian copula.

    Only `sample` and the methods below see the tie; all others are those of each margin.
    """

    copula: Copula = static()

    @property
    def correlation(self) -> np.ndarray:
        """Of the errors' normal scores, [outputs, outputs]."""
        return self.copula.correlation.copy()

    def joint_log_prob(self, value: Values) -> Array:
        """The log density of each row's outputs together, [...].

        It is Σ log p(yⱼ) − ½ zᵀ(R⁻¹ − I)z − ½ log |R|, for normal scores z; approximate for masses.
        """
        scores = normal_scores(self.base, value)
        tie = (scores**2).sum(-1) - self._squared_distance(scores)
        return (
            self.log_prob(value).sum(-1) + (tie - float(np.linalg.slogdet(self.correlation)[1])) / 2
        )

    def in_region(self, value: Values, coverage: float = 0.9) -> Array:
        """Whether each row's outputs lie in the region that holds them with this probability.

        The region is the ellipsoid zᵀR⁻¹z ≤ χ² in the normal scores z.
        """
        check_fraction("coverage", coverage)
        limit = float(special.scipy_special().chdtri(self.shape[-1], 1 - coverage))
        return self._squared_distance(normal_scores(self.base, value)) <= limit

    def combine(self, weights: Values) -> Predictive:
        """The distribution [...] of Σ weightⱼ Yⱼ, such as a sum or a difference of outputs."""
        from scipy.stats import qmc

        xp, factors = self._namespace(), np.asarray(weights, float)
        if factors.shape != self.shape[-1:]:
            raise ValueError(f"give one weight for each of the {self.shape[-1]} outputs")
        normal = qmc.MultivariateNormalQMC(0 * factors, self.correlation, seed=0)
        scores, knots = normal.random(_COMBINED_DRAWS), np.linspace(-4, 4, _COMBINED_KNOTS)
        # Each margin is read off a table of its quantiles, which is one product for all draws.
        hats = [[np.interp(z, knots, one) for one in np.eye(len(knots))] for z in scores.T]
        table = self.quantile(special.scipy_special().ndtr(knots))
        mixing = xp.asarray(np.array(hats) * factors[:, None, None], table.dtype)
        total = Quantiles.of_samples(xp.einsum("jks,k...j->s...", mixing, table))
        mean = matmul(self.mean(), xp.asarray(factors, table.dtype))
        return total.affine(mean - total.mean(), 1.0)

    def __getitem__(self, index: object) -> Any:
        indices: tuple[Any, ...] = index if isinstance(index, tuple) else (index,)
        used = sum(_axes_used(each) for each in indices)
        if used < self.ndim and not any(each is Ellipsis for each in indices):
            return self.around(self.base[index])
        *rows, outputs = indices
        keeps_axis = isinstance(outputs, slice) or np.ndim(outputs) == 1
        is_plain = all(isinstance(each, slice | int | type(...)) for each in rows)
        if not (keeps_axis and (is_plain or isinstance(outputs, slice))):
            return self.base[index]
        kept = np.arange(self.shape[-1])[outputs]
        if len(set(kept)) < max(2, len(kept)):
            return self.base[index]
        return Joint(self.base[index], Copula(self.correlation[np.ix_(kept, kept)]))

    def _sample(self, key: jax.Array) -> Array:
        xp = self._namespace(key)
        independent = draws.standard(xp, key, self.shape)
        root = xp.asarray(np.linalg.cholesky(self.correlation).T, independent.dtype)
        levels = special.scipy_special(independent).ndtr(
            independent @ as_rank(root, max(2, self.ndim))
        )
        levels = xp.clip(levels, _LEAST_TAIL, 1 - _LEAST_TAIL)
        return self.base._at(lambda part, level: part._quantile(level), levels)

    def _margins(self) -> Predictive:
        return self.base

    def _components(self) -> None:
        return None  # As a flat mixture it would lose the tie.

    def _squared_distance(self, scores: Array) -> Array:
        xp = namespace(scores)
        inverse = xp.asarray(np.linalg.inv(self.correlation), scores.dtype)
        return xp.einsum("...i,ij,...j->...", scores, inverse, scores)


def normal_scores(prediction: Predictive, y: Values) -> Array:
    """Φ⁻¹(F(y)); a value with a probability of its own takes the middle of its step."""
    top = prediction.cdf(y)
    xp = namespace(top)
    step = xp.where(prediction.is_mass(y), xp.exp(xp.minimum(prediction.log_prob(y), 0)), 0)
    return special.scipy_special(top).ndtri(xp.clip(top - step / 2, _LEAST_TAIL, 1 - _LEAST_TAIL))


def _axes_used(index: Any) -> int:
    if index is None or index is Ellipsis:
        return 0
    return index.ndim if getattr(index, "dtype", None) == np.bool_ else 1
