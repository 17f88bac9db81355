"""Plausible values for inputs that a row lacks, though the training rows had them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, evenly_spaced, map_blocks, matmul, namespace, row_blocks
from jaxuq.data.features import Features
from jaxuq.records import record
from jaxuq.small_matrices import inverse_root

T = TypeVar("T")
DRAWS = 32
_ORDERS_TRIED = 200
_RIDGE = 1e-4
_LEARNED_GAPS = 10  # With this many gaps in training, the method has seen what one means.
_CORRELATED_INPUTS = 60  # More are drawn independently, as each row would cost inputs³.
_SAMPLED_ROWS = 5_000
_BLOCK_ROWS = 512


@record("jaxuq.Imputer")
class Imputer:
    """Regresses a missing number on the row's others, and adds residuals seen in training.

    Attributes:
      residuals: evenly spaced quantiles of each number's, standardised, [draws, numbers].
      codes: the same for each category's labels, [draws, categories].
      centre: of each number.
      scale: likewise.
      precision: of the standardised numbers; None takes them as independent.
      learned: the numbers whose gaps are left to the method.
    """

    residuals: Array
    codes: Array
    centre: Array
    scale: Array
    precision: Array | None
    learned: Array

    @classmethod
    def fit(cls, numbers: np.ndarray, missing: np.ndarray, codes: np.ndarray) -> "Imputer":
        """From the training rows' scaled numbers, gaps and codes."""
        rows = evenly_spaced(len(numbers), _SAMPLED_ROWS)
        sample, inputs = numbers[rows].astype(float), numbers.shape[1]
        centre, scale = sample.mean(0), sample.std(0)
        varies, scale = scale > 0, np.where(scale > 0, scale, 1)
        residuals, precision = (sample - centre) / scale, None
        inflation = 1.0
        if 1 < inputs <= min(_CORRELATED_INPUTS, len(rows) / 3):
            precision = np.linalg.inv(residuals.T @ residuals / len(rows) + _RIDGE * np.eye(inputs))
            residuals, inflation = residuals @ precision, len(rows) / (len(rows) - inputs)
        ranks = ((np.arange(DRAWS) + 0.5) / DRAWS * len(rows)).astype(int)
        draws = latin_hypercube(np.sort(np.c_[residuals, codes[rows]], 0)[ranks])
        draws, labels = draws[:, :inputs], draws[:, inputs:].astype(np.int32)
        draws = inflation * (draws - draws.mean(0)) / np.maximum(draws.std(0), 1e-9)
        learned = (missing.sum(0) >= _LEARNED_GAPS) | ~varies
        return cls(draws, labels, centre, scale, precision, learned)

    def gaps(self, missing: Array) -> Array:
        """Which of the missing numbers [n, numbers] are to be drawn."""
        return missing & ~self.learned[None]

    def complete(self, numbers: Array, missing: Array, codes: Array) -> tuple[Array, Array, Array]:
        """The same three arrays with each row repeated, once for each draw, and filled in."""
        xp, gaps, draws = namespace(numbers, self.centre), self.gaps(missing), len(self.residuals)
        standardized = xp.where(gaps, 0, (numbers - self.centre[None]) / self.scale[None])
        noise = xp.where(gaps[:, None], self.residuals[None], 0)
        if self.precision is not None:
            # With the precision P = LLᵀ among the gaps, they are L⁻ᵀ (noise − L⁻¹ P x).
            identity = xp.eye(len(self.precision), dtype=noise.dtype)[None]
            among = xp.where(gaps[:, None] & gaps[..., None], self.precision[None], identity)
            inverse = inverse_root(among)
            pull = xp.where(gaps, matmul(standardized, self.precision), 0)
            whitened = noise - (inverse * pull[:, None]).sum(-1)[:, None]
            noise = (whitened[..., None] * inverse[:, None]).sum(-2)
        drawn = self.centre[None, None] + self.scale[None, None] * noise
        filled = (
            xp.where(gaps[:, None], drawn, numbers[:, None]),
            xp.repeat((missing & ~gaps)[:, None], draws, axis=1),
            xp.where(codes[:, None] < 0, self.codes[None], codes[:, None]),
        )
        numbers, missing, codes = (a.reshape(a.shape[0] * draws, a.shape[2]) for a in filled)
        return numbers, missing, codes


def latin_hypercube(quantiles: np.ndarray) -> np.ndarray:
    """Each column [draws] in an order of its own, so that no training row is kept.

    So few draws are correlated by chance, which would cancel the effects of two missing inputs; the
    first columns take the order that is least correlated with those before them.
    """
    random = np.random.default_rng(0)
    draws = random.permuted(quantiles, axis=0)
    for number in range(1, min(draws.shape[1], _CORRELATED_INPUTS)):
        earlier = draws[:, :number] - draws[:, :number].mean(0)
        orders = random.permuted(np.tile(draws[:, number], (_ORDERS_TRIED, 1)), axis=1)
        overlap = orders @ (earlier / np.maximum(earlier.std(0), 1e-12))
        draws[:, number] = orders[(overlap**4).sum(1).argmin()]
    return draws


class Completions(NamedTuple):
    """Which rows [n] are incomplete, and the features of all draws for some rows."""

    incomplete: Array
    features: Callable[[np.ndarray | slice], Features]
    draws: int

    def replace(self, own: T, average: Callable[[Features, int], T]) -> T:
        """`own`, a pytree of arrays [n, k], with the incomplete rows taken from `average`."""
        if isinstance(self.incomplete, np.ndarray):
            rows = np.flatnonzero(self.incomplete)
            blocks = row_blocks(len(rows), 1, _BLOCK_ROWS)
            new = map_blocks(
                lambda b: average(self.features(rows[b]), self.draws), blocks, len(rows)
            )
            replaced = jax.tree.map(np.array, own)
            for whole, part in zip(jax.tree.leaves(replaced), jax.tree.leaves(new), strict=True):
                whole[rows] = part
            return replaced

        # The change counts as a constant, which spares compiling its derivative.
        fixed = jax.lax.stop_gradient(own)

        def change() -> T:
            new = average(self.features(slice(None)), self.draws)
            return jax.tree.map(
                lambda a, b: jnp.where(self.incomplete[:, None], a - b, 0), new, fixed
            )

        changes = jax.lax.cond(
            _any(self.incomplete), change, lambda: jax.tree.map(jnp.zeros_like, fixed)
        )
        return jax.tree.map(jnp.add, own, changes)


@jax.custom_batching.custom_vmap
def _any(flags: Array) -> Array:
    """Over a vmapped axis too, so that a `cond` on it stays a branch and skips its work."""
    return jnp.any(flags)


@_any.def_vmap
def _any_of_batch(size: int, batched: list[bool], flags: jax.Array) -> tuple[Array, bool]:
    return _any(flags), False
