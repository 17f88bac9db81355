"""Distribution functions of a Gaussian or Student-t mixture, on NumPy or JAX arrays."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxuq import _special
from jaxuq._special import namespace, special

_MAX_ITERATIONS = 200
_MAX_KNOTS = 96
_KNOT_BUDGET = 800  # Knots times components, above which the knots are thinned.


class Mixture(NamedTuple):
    """Components along the last axis; `df` is None when all are Gaussian."""

    weights: Any
    loc: Any
    scale: Any
    df: Any

    def take(self, index: Any) -> "Mixture":
        return Mixture(*(None if field is None else field[index] for field in self))

    def standardize(self, y: Any) -> Any:
        return (y[..., None] - self.loc) / self.scale


def log_prob(mixture: Mixture, y: Any) -> Any:
    """log Σ w p(y), for `y` shaped like the mixture's batch."""
    xp = namespace(*mixture, y)
    present = mixture.weights > 0
    log_height = xp.log(xp.where(present, mixture.weights, 1) / mixture.scale)
    terms = log_height + _special.log_density(mixture.standardize(y), mixture.df)
    terms = xp.where(present, terms, -xp.inf)
    largest = xp.maximum(terms.max(-1), xp.finfo(terms.dtype).min)
    return largest + xp.log(xp.exp(terms - largest[..., None]).sum(-1))


def cdf(mixture: Mixture, y: Any) -> Any:
    """Σ w F(y)."""
    return namespace(*mixture, y).clip(_cdf_and_density(mixture, y)[0], 0, 1)


def quantile(mixture: Mixture, level: Any) -> Any:
    """The root of cdf = level; under JAX its gradient follows the implicit function theorem."""
    xp = namespace(*mixture, level)
    # Mirrored so that the root lies in the lower tail, where the cdf keeps its digits.
    sign = xp.where(level > 0.5, -1.0, 1.0)
    tail = xp.where(level > 0.5, 1 - level, level)
    inner = xp.where(tail > 0, tail, 0.5)
    origin = mixture.loc[..., 0]
    mirrored = mixture._replace(loc=sign[..., None] * (mixture.loc - origin[..., None]))
    if xp is np:
        root = _solve_on_host(mirrored, inner)
    else:
        root = _solve_traced(*jax.lax.stop_gradient((mirrored, inner)))
        reached, density = _cdf_and_density(mirrored, root)
        step = (inner - reached) / jax.lax.stop_gradient(xp.maximum(density, 1e-30))
        root = root + (step - jax.lax.stop_gradient(step))
    return origin + sign * xp.where(tail > 0, root, -xp.inf)


def crps(mixture: Mixture, y: Any) -> Any:
    """E|X − y| − ½ E|X − X′|."""
    xp = namespace(*mixture, y)
    weights, loc, scale, df = mixture
    distance = (weights * scale * _special.mean_distance(mixture.standardize(y), df)).sum(-1)
    if df is None:
        pair_scale = xp.hypot(scale[..., None], scale[..., None, :])
        gaps = _special.mean_distance((loc[..., None] - loc[..., None, :]) / pair_scale)
        pair_weights = weights[..., None] * weights[..., None, :]
        return distance - (pair_weights * pair_scale * gaps).sum((-1, -2)) / 2
    # ½ E|X − X′| = ∫ F(1 − F) = Σ w ∫ F_k(1 − F_k) + ∫ Var_w(F_k).
    within = (weights * scale * _special.half_mean_difference(df)).sum(-1)
    return distance - within - (_disagreement(mixture) if loc.shape[-1] > 1 else 0)


def _disagreement(mixture: Mixture) -> Any:
    """∫ Var_w(F_k(x)) dx, by Gauss-Legendre between knots placed around every component."""
    xp, size = namespace(*mixture), mixture.loc.shape[-1]
    mixture = mixture._replace(loc=mixture.loc - mixture.loc[..., :1])
    each = max(4, _MAX_KNOTS // size)
    offsets = np.sinh(np.linspace(-1, 1, each) * min(6, each / 2))
    knots = mixture.loc[..., None] + mixture.scale[..., None] * offsets
    knots = xp.sort(knots.reshape(*knots.shape[:-2], size * each), axis=-1)
    kept = min(size * each, max(24, _KNOT_BUDGET // size))
    # Cosine spacing keeps the outer knots, which lie far apart.
    spacing = (1 - np.cos(np.linspace(0, np.pi, kept))) / 2
    if kept < size * each:
        knots = knots[..., np.round(spacing * (size * each - 1)).astype(int)]
    reach = mixture.scale.max(-1, keepdims=True) * np.array([3.0, 12.0])
    knots = xp.concatenate([knots[..., :1] - reach[..., ::-1], knots, knots[..., -1:] + reach], -1)
    half = (knots[..., 1:] - knots[..., :-1]) / 2
    nodes = mixture.take((..., None, slice(None)))
    total = 0
    for position, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
        z = nodes.standardize(knots[..., :-1] + half * (1 + position))
        cdfs = _special.cdf_and_density(z, nodes.df)[0]
        centred = cdfs - (nodes.weights * cdfs).sum(-1, keepdims=True)
        total = total + weight * (half * (nodes.weights * centred**2).sum(-1)).sum(-1)
    return total


def _cdf_and_density(mixture: Mixture, y: Any) -> tuple[Any, Any]:
    cdfs, densities = _special.cdf_and_density(mixture.standardize(y), mixture.df)
    return (mixture.weights * cdfs).sum(-1), (mixture.weights / mixture.scale * densities).sum(-1)


def _bracket(mixture: Mixture, level: Any) -> tuple[Any, Any, Any]:
    """A first guess and bounds: a mixture's quantile lies among those of its components."""
    bounds = _special.quantile_bounds(special(level).ndtri(level)[..., None], mixture.df)
    lower, upper = (mixture.loc + mixture.scale * bound for bound in bounds)
    return (mixture.weights * (lower + upper)).sum(-1) / 2, lower.min(-1), upper.max(-1)


def _refine(mixture: Mixture, level: Any, bracket: Any, iteration: Any) -> tuple[Any, Any]:
    """One Newton step on the probit of the cdf, which is nearly linear, or else a bisection."""
    x, lower, upper = bracket
    xp, ndtri = namespace(x), special(x).ndtri
    epsilon = xp.finfo(x.dtype).eps
    reached, density = _cdf_and_density(mixture, x)
    lower, upper = xp.where(reached < level, x, lower), xp.where(reached < level, upper, x)
    probit = ndtri(reached)
    newton = x + (ndtri(level) - probit) * xp.exp(_special.log_density(probit)) / density
    close = xp.abs(reached - level) <= max(1e-6, 50 * epsilon) * level
    # Late iterations alternate with bisection, which bounds the worst case.
    trusted = (
        (lower <= newton) & (newton <= upper) & (close | (iteration < 8) | (iteration % 2 == 0))
    )
    following = xp.where(trusted, newton, xp.where(close, x, (lower + upper) / 2))
    return (following, lower, upper), ~close & (upper - lower > 4 * epsilon * xp.abs(x))


def _solve_on_host(mixture: Mixture, level: np.ndarray) -> np.ndarray:
    bracket = np.array(_bracket(mixture, level))
    active = np.asarray(bracket[1] < bracket[2])
    for iteration in range(_MAX_ITERATIONS):
        if not active.any():
            break
        rows = active.copy()
        bracket[:, rows], active[rows] = _refine(
            mixture.take(rows), level[rows], bracket[:, rows], iteration
        )
    return bracket[0]


@jax.jit
def _solve_traced(mixture: Mixture, level: jax.Array) -> jax.Array:
    def refine(carry: Any) -> Any:
        bracket, active, iteration = carry
        refined, unfinished = _refine(mixture, level, bracket, iteration)
        kept = jax.tree.map(lambda new, old: jax.numpy.where(active, new, old), refined, bracket)
        return kept, active & unfinished, iteration + 1

    start = _bracket(mixture, level)
    return jax.lax.while_loop(
        lambda carry: carry[1].any() & (carry[2] < _MAX_ITERATIONS),
        refine,
        (start, start[1] < start[2], 0),
    )[0][0]
