"""The linearised Laplace approximation, around weights that are already trained."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxuq.arrays import Array, PyTree, as_rank, namespace
from jaxuq.distributions import Predictive
from jaxuq.errors import check_count
from jaxuq.records import static

Apply = Callable[[PyTree, PyTree], jax.Array]

_BASIS_ELEMENTS = 1 << 26  # The default rank keeps the basis within this many numbers.
_JACOBIAN_ELEMENTS = 1 << 22  # Rows go in blocks whose Jacobian is about this large.
_EXACT_WEIGHTS, _USUAL_RANK = 2_048, 512
_FIXED_POINT_STEPS = 50


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Linearized:
    """N(apply(params, x), σ² + Jᵀ Σ J), with J the Jacobian in the weights. It is a pytree.

    Attributes:
      params: the trained weights.
      basis: the directions that the rows constrain most, [weights, rank].
      curvature: the Gauss-Newton matrix's eigenvalue along each, [rank].
      prior_precision: τ; in every other direction the variance is the prior's, 1/τ.
      noise_variance: σ², for each output.
      apply: the network.
    """

    params: PyTree
    basis: jax.Array
    curvature: jax.Array
    prior_precision: jax.Array
    noise_variance: jax.Array
    apply: Apply = static()  # noqa: RUF009

    def predict(self, x: PyTree) -> Predictive:
        """The distribution for rows [n, ...], of the shape that `apply` gives."""
        mean, (latent, _) = self.apply(self.params, x), self.variance_and_loadings(x)
        total = latent + as_rank(self.noise_variance, mean.ndim)
        return Predictive.normal(mean, jnp.sqrt(total), epistemic_share=latent / total)

    @jax.default_matmul_precision("highest")
    def variance_and_loadings(self, x: PyTree) -> tuple[jax.Array, jax.Array]:
        """Jᵀ Σ J, [n, ...], and a factor [n, ..., rank] of its part within the basis."""

        def one_row(row: PyTree) -> tuple[jax.Array, jax.Array]:
            jacobian = _jacobian(self.apply, self.params, row)
            along = jacobian @ self.basis
            outside = ((jacobian - along @ self.basis.T) ** 2).sum(-1) / self.prior_precision
            loadings = along * as_rank(self.curvature + self.prior_precision, along.ndim) ** -0.5
            return outside + (loadings**2).sum(-1), loadings

        rows, block = jax.tree.leaves(x)[0].shape[0], _block_rows(self.apply, self.params, x)
        if not isinstance(rows, int) or rows <= block:  # An exported batch size is a symbol.
            return jax.vmap(one_row)(x)
        return jax.lax.map(one_row, x, batch_size=block)


def laplace(
    apply: Apply,
    params: PyTree,
    x: PyTree,
    y: ArrayLike,
    *,
    noise_variance: ArrayLike | None = None,
    prior_precision: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    rank: int | None = None,
) -> Linearized:
    """A Gaussian over all weights, with Σ = (Σ J Jᵀ/σ² + τI)⁻¹ (Immer et al. 2021).

        p = laplace(apply, params, x, y).predict(x_new)

    Memory is that of weights × rank numbers, for any number of rows. Below full rank the variance
    errs on the large side, and `calibrate` can correct it.

    Args:
      apply: `(params, x) -> means`; a row's mean must not depend on the other rows.
      params: trained on these rows.
      x: an array or a pytree of them, [n, ...].
      y: of the means' shape.
      noise_variance: σ²; None is each output's mean squared error.
      prior_precision: τ; None maximises the evidence.
      sample_weight: how many rows each counts for, [n].
      rank: directions to keep. None is all up to 2,048 weights, else at most 512 and 256 MB.
    """
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    if rank is None:
        usual = max(1, min(_USUAL_RANK, _BASIS_ELEMENTS // weights))
        rank = weights if weights <= _EXACT_WEIGHTS else usual
    check_count("rank", rank)
    if (shape := jax.eval_shape(apply, params, x).shape) != jnp.shape(y):
        raise ValueError(f"apply gives the shape {shape}, but y has the shape {jnp.shape(y)}")
    options = (noise_variance, prior_precision, sample_weight)
    return _laplace(apply, min(rank, weights), params, x, jnp.asarray(y), *options)


def evidence_precision(curvature: Array, squared_norm: Array) -> Array:
    """MacKay's fixed point τ = Σ λ/(λ + τ) / |w|², for eigenvalues λ [rank, ...]."""
    precision = namespace(squared_norm).ones_like(squared_norm)
    for _ in range(_FIXED_POINT_STEPS):
        precision = (curvature / (curvature + precision[None])).sum(0) / squared_norm + 1e-12
    return precision


@functools.partial(jax.jit, static_argnums=(0, 1))
@jax.default_matmul_precision("highest")
def _laplace(
    apply: Apply,
    rank: int,
    params: PyTree,
    x: PyTree,
    y: jax.Array,
    noise_variance: jax.Array | None,
    prior_precision: jax.Array | None,
    sample_weight: jax.Array | None,
) -> Linearized:
    flat, block = ravel_pytree(params)[0], min(len(y), _block_rows(apply, params, x))
    weight = jnp.ones(len(y), flat.dtype) if sample_weight is None else sample_weight
    rows = jnp.arange(-(-len(y) // block) * block).reshape(-1, block)
    weight = jnp.where(rows < len(y), weight[rows % len(y)], 0).astype(flat.dtype)
    blocks = (*jax.tree.map(lambda leaf: leaf[rows % len(y)], (x, y.astype(flat.dtype))), weight)
    if noise_variance is None:
        squares = jax.lax.map(
            lambda b: jnp.tensordot(b[2], (b[1] - apply(params, b[0])) ** 2, 1), blocks
        )
        noise_variance = squares.sum(0) / weight.sum() + 1e-14
    noise = jnp.broadcast_to(noise_variance, y.shape[1:]).astype(flat.dtype)

    def times_curvature(directions: jax.Array) -> jax.Array:
        def add_block(total: jax.Array, block: PyTree) -> tuple[jax.Array, None]:
            jacobian = jax.vmap(functools.partial(_jacobian, apply, params))(block[0])
            precision = (block[2][:, None] / noise.reshape(1, -1)).reshape(-1, 1)
            jacobian = jacobian.reshape(-1, len(flat))
            return total + jacobian.T @ (precision * (jacobian @ directions)), None

        return jax.lax.scan(jax.checkpoint(add_block), jnp.zeros_like(directions), blocks)[0]

    if rank == len(flat):
        span = jnp.eye(rank, dtype=flat.dtype)
    else:  # A randomised range finder (Halko et al. 2011, arXiv:0909.4061).
        probes = jax.random.normal(jax.random.key(0), (len(flat), rank), flat.dtype)
        span = jnp.linalg.qr(times_curvature(probes))[0]
    curvature, turn = jnp.linalg.eigh(span.T @ times_curvature(span))
    curvature = jnp.maximum(curvature, 0)
    if prior_precision is None:
        prior_precision = jnp.asarray(evidence_precision(curvature, flat @ flat + 1e-12))
    precision = jnp.asarray(prior_precision, flat.dtype)
    return Linearized(params, span @ turn, curvature, precision, noise, apply)


def _jacobian(apply: Apply, params: PyTree, row: PyTree) -> jax.Array:
    """Of one row's means, [..., weights]."""
    flat, unravel = ravel_pytree(params)
    batch = jax.tree.map(lambda leaf: leaf[None], row)
    return jax.jacrev(lambda weights: apply(unravel(weights), batch)[0])(flat)


def _block_rows(apply: Apply, params: PyTree, x: PyTree) -> int:
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((1, *leaf.shape[1:]), leaf.dtype), x)
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    return max(1, _JACOBIAN_ELEMENTS // (weights * jax.eval_shape(apply, params, one).size))
