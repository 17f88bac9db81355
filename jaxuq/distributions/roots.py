"""Quantiles by Newton's method inside a bracket, for NumPy or JAX arrays."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, PyTree, namespace

_MOST_ITERATIONS = 200
_PURE_NEWTON_ITERATIONS = 8  # Later ones alternate with bisection, which bounds the worst case.

Parameters = TypeVar("Parameters")
CdfAndDensity = Callable[[Parameters, Array], tuple[Array, Array]]


class Bracket(NamedTuple):
    """A guess at each root, and bounds that hold it."""

    guess: Array
    lower: Array
    upper: Array


def solve(
    evaluate: CdfAndDensity[Parameters], parameters: Parameters, level: Array, start: Bracket
) -> Array:
    """The x at which `evaluate(parameters, x)` gives the cdf `level`.

    Each leaf of `parameters` leads with the level's shape. Under JAX the gradient follows the
    implicit function theorem.
    """
    if namespace(level, *start) is np:
        return _solve_on_host(evaluate, parameters, level, start)
    root = _solve_traced(evaluate, *jax.lax.stop_gradient((parameters, level, start)))
    reached, density = evaluate(parameters, root)
    step = (level - reached) / jax.lax.stop_gradient(jnp.maximum(density, 1e-30))
    return root + (step - jax.lax.stop_gradient(step))


def _refine(
    reached: Array, density: Array, level: Array, bracket: Bracket, iteration: Array | int
) -> tuple[Bracket, Array]:
    """One Newton step on the probit of the cdf, which is nearly linear, or else a bisection."""
    x, lower, upper = bracket
    xp, ndtri = namespace(x), special.scipy_special(x).ndtri
    epsilon = float(xp.finfo(x.dtype).eps)
    lower, upper = xp.where(reached < level, x, lower), xp.where(reached < level, upper, x)
    probit = ndtri(reached)
    newton = x + (ndtri(level) - probit) * xp.exp(special.log_density(probit)) / density
    close = xp.abs(reached - level) <= max(1e-6, 50 * epsilon) * level
    allowed = close | (iteration < _PURE_NEWTON_ITERATIONS) | (iteration % 2 == 0)
    trusted = (lower <= newton) & (newton <= upper) & allowed
    following = xp.where(trusted, newton, xp.where(close, x, (lower + upper) / 2))
    return Bracket(following, lower, upper), ~close & (upper - lower > 4 * epsilon * xp.abs(x))


def _solve_on_host(
    evaluate: CdfAndDensity[Parameters], parameters: Parameters, level: Array, start: Bracket
) -> np.ndarray:
    brackets = np.array(start)
    active = np.asarray(start.lower < start.upper)
    for iteration in range(_MOST_ITERATIONS):
        if not active.any():
            break
        rows = active.copy()
        unfinished = jax.tree.map(lambda leaf, rows=rows: leaf[rows], parameters)
        bracket = Bracket(*brackets[:, rows])
        brackets[:, rows], active[rows] = _refine(
            *evaluate(unfinished, bracket.guess), level[rows], bracket, iteration
        )
    return brackets[0]


def _iterate(
    evaluate: CdfAndDensity[Parameters], parameters: Parameters, level: Array, start: Bracket
) -> Array:
    def refine(carry: PyTree) -> PyTree:
        bracket, active, iteration = carry
        reached, density = evaluate(parameters, bracket.guess)
        refined, unfinished = _refine(reached, density, level, bracket, iteration)
        kept = jax.tree.map(lambda new, old: jnp.where(active, new, old), refined, bracket)
        return kept, active & unfinished, iteration + 1

    bracket, _, _ = jax.lax.while_loop(
        lambda carry: carry[1].any() & (carry[2] < _MOST_ITERATIONS),
        refine,
        (start, start.lower < start.upper, 0),
    )
    return bracket.guess


_solve_traced = jax.jit(_iterate, static_argnums=0)
