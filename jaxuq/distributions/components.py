"""Distribution functions of a flat mixture of Gaussians or Student-ts: the fast common case."""

from typing import NamedTuple

import jax
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, as_rank, namespace
from jaxuq.distributions import draws, quadrature, roots

NORMAL_DF = 1e6  # Stands for infinity where JAX's sampler or distrax needs a number.
_MOST_KNOTS = 96
_KNOT_BUDGET = 800  # Knots times components, above which the knots are thinned.
_GAUSSIAN_ANGLE, _STUDENT_ANGLE = 2.5, 6.0  # Knots reach sinh(angle) scales from a centre.
_OUTER_REACH = np.array([3.0, 12.0])  # Further knots, in scales beyond the outermost.


class Components(NamedTuple):
    """Fields [*shape, components]; `df` is None when all are Gaussian.

    Values have the rank of `shape`, and broadcast against it.
    """

    weights: Array
    loc: Array
    scale: Array
    df: Array | None

    def log_prob(self, y: Array) -> Array:
        """log Σ w p(y)."""
        log_densities = special.log_density(self._standardize(y), self.df)
        return log_weighted_sum(self.weights / self.scale, log_densities)

    def cdf(self, y: Array) -> Array:
        """Σ w F(y)."""
        return namespace(self.loc, y).clip(_cdf_and_density(self, y)[0], 0, 1)

    def sf(self, y: Array) -> Array:
        """Σ w (1 − F(y)), with all its digits in the upper tail."""
        return self._replace(loc=-self.loc).cdf(-y)

    def quantile(self, level: Array) -> Array:
        """The root of cdf = level, for levels of the full `shape`."""
        xp = namespace(self.loc, level)
        # Mirrored so that the root lies in the lower tail, where the cdf keeps its digits.
        sign = xp.where(level > 0.5, -1.0, 1.0)
        tail = xp.where(level > 0.5, 1 - level, level)
        inner = xp.where(tail > 0, tail, 0.5)
        origin = self.loc[..., 0]
        mirrored = self._replace(loc=sign[..., None] * (self.loc - origin[..., None]))
        root = roots.solve(_cdf_and_density, mirrored, inner, mirrored._bracket(inner))
        return origin + sign * xp.where(tail > 0, root, -xp.inf)

    def crps(self, y: Array) -> Array:
        """E|X − y| − ½ E|X − X′|."""
        xp = namespace(self.loc, y)
        weights, loc, scale, df = self
        distance = (weights * scale * special.mean_distance(self._standardize(y), df)).sum(-1)
        if df is None:
            pair_scale = xp.hypot(scale[..., None], scale[..., None, :])
            gaps = special.mean_distance((loc[..., None] - loc[..., None, :]) / pair_scale)
            pair_weights = weights[..., None] * weights[..., None, :]
            return distance - (pair_weights * pair_scale * gaps).sum((-1, -2)) / 2
        # ½ E|X − X′| = ∫ F(1 − F) = Σ w ∫ F_k(1 − F_k) + ∫ Var_w(F_k).
        within = (weights * scale * special.half_mean_difference(df)).sum(-1)
        return distance - within - (self._disagreement() if loc.shape[-1] > 1 else 0)

    def sample(self, key: jax.Array, shape: tuple[int, ...]) -> Array:
        """Draws of this shape, which ends in the components' own."""
        xp = namespace(self.loc, key if isinstance(key, jax.core.Tracer) else None)
        choice_key, noise_key = jax.random.split(key)
        chosen = choose(choice_key, xp.asarray(self.weights), shape)

        def pick(field: Array) -> Array:
            every = xp.broadcast_to(field, (*shape, field.shape[-1]))
            return xp.take_along_axis(every, chosen[..., None], -1)[..., 0]

        df = None if self.df is None else xp.minimum(pick(self.df), NORMAL_DF)
        return pick(self.loc) + pick(self.scale) * draws.standard(xp, noise_key, shape, df)

    def knots(self) -> Array:
        """Sorted points [*shape, knots] around every component, between which the cdf is smooth."""
        xp, count = namespace(self.loc), self.loc.shape[-1]
        each = max(4, _MOST_KNOTS // count)
        widest = _GAUSSIAN_ANGLE if self.df is None else _STUDENT_ANGLE
        offsets = np.sinh(np.linspace(-1, 1, each) * min(widest, each / 2))
        knots = self.loc[..., None] + self.scale[..., None] * as_rank(offsets, self.loc.ndim + 1)
        knots = xp.sort(knots.reshape(*knots.shape[:-2], count * each), axis=-1)
        kept = max(24, _KNOT_BUDGET // count)
        if kept < count * each:
            # Cosine spacing keeps the outer knots, which lie far apart.
            spacing = (1 - np.cos(np.linspace(0, np.pi, kept))) / 2
            knots = knots[..., np.round(spacing * (count * each - 1)).astype(int)]
        reach = self.scale.max(-1, keepdims=True) * as_rank(_OUTER_REACH, self.loc.ndim)
        below, above = knots[..., :1] - reach[..., ::-1], knots[..., -1:] + reach
        return xp.concatenate([below, knots, above], -1)

    def _standardize(self, y: Array) -> Array:
        return (y[..., None] - self.loc) / self.scale

    def _bracket(self, level: Array) -> roots.Bracket:
        """A mixture's quantile lies among those of its components."""
        probit = special.scipy_special(level).ndtri(level)[..., None]
        lower, upper = (self.loc + self.scale * z for z in special.quantile_bounds(probit, self.df))
        guess = (self.weights * (lower + upper)).sum(-1) / 2
        return roots.Bracket(guess, lower.min(-1), upper.max(-1))

    def _disagreement(self) -> Array:
        """∫ Var_w(F_k(x)) dx."""
        centred = self._replace(loc=self.loc - self.loc[..., :1])
        at_nodes = jax.tree.map(lambda field: field[..., None, :], centred)

        def variance(x: Array) -> Array:
            cdfs = special.cdf_and_density(at_nodes._standardize(x), at_nodes.df)[0]
            deviations = cdfs - (at_nodes.weights * cdfs).sum(-1, keepdims=True)
            return (at_nodes.weights * deviations**2).sum(-1)

        return quadrature.integrate(variance, centred.knots())


def log_weighted_sum(weights: Array, logs: Array) -> Array:
    """log Σ w exp(logs) over the last axis; a term of weight zero counts for nothing."""
    xp, present = namespace(weights, logs), weights > 0
    terms = xp.where(present, xp.log(xp.where(present, weights, 1)) + logs, -xp.inf)
    largest = xp.maximum(terms.max(-1), xp.finfo(terms.dtype).min)
    return largest + xp.log(xp.exp(terms - largest[..., None]).sum(-1))


def choose(key: jax.Array, weights: Array, shape: tuple[int, ...]) -> Array:
    """Indices of this shape, drawn with the probabilities on the last axis of `weights`."""
    xp = namespace(weights)
    uniform = draws.uniform(xp, key, shape)
    edges = as_rank(xp.cumsum(weights, axis=-1), len(shape) + 1)
    chosen = xp.zeros(shape, int)
    for index in range(edges.shape[-1] - 1):
        chosen = chosen + (uniform >= edges[..., index]).astype(int)
    return chosen


def _cdf_and_density(mixture: Components, y: Array) -> tuple[Array, Array]:
    cdfs, densities = special.cdf_and_density(mixture._standardize(y), mixture.df)
    return (mixture.weights * cdfs).sum(-1), (mixture.weights / mixture.scale * densities).sum(-1)
