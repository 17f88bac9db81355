"""Losses for predicting a distribution, and the maps from raw outputs to its parameters.

Each loss takes predictions, then the target, and returns one value for each element, with
constants included: the caller reduces. The location and the target must have the same shape;
other parameters have that shape or are scalars. Half-precision inputs are computed in float32.
A NaN target gives a NaN value and a zero gradient, so masked and padded rows are safe.
`where=` does the same with a mask, and gives the value zero; `masked_mean` then reduces.
"""

import inspect
import math
from collections.abc import Callable
from typing import Literal, Protocol, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxuq import special
from jaxuq.arrays import element_mask
from jaxuq.errors import check_choice

# Keeps softplus outputs, and the ratios formed from them, away from zero in float32.
_FLOOR = 1e-6
_LOG_STD_BOUND = 15
_SATURATED_Z = 30  # Beyond it the normal cdf is 0 or 1, and its density 0, to any precision.

Loss = TypeVar("Loss", bound=Callable[..., jax.Array])


def _jit(loss: Loss) -> Loss:
    """`jax.jit`, with the signature still visible to editors and type checkers."""
    static = {"regularizer"} & set(inspect.signature(loss).parameters)
    return cast(Loss, jax.jit(loss, static_argnames=tuple(static)))


def gaussian_parameters(raw: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Splits a layer's output into a mean and a log standard deviation.

    log σ = 15 tanh(raw / 15): the raw value where that is moderate, and never so large that
    its exponential overflows.

    Args:
      raw: [..., 2 * outputs].

    Returns:
      `(mean, log_std)`, each [..., outputs], for `gaussian_nll_log_std`.
    """
    mean, log_std = _split(raw, 2)
    return mean, _LOG_STD_BOUND * jnp.tanh(log_std / _LOG_STD_BOUND)


def evidential_parameters(
    raw: ArrayLike, *, alpha_offset: float = 1.1
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Splits a layer's output into the parameters of a normal-inverse-gamma distribution.

    γ = raw, ν = softplus + 1e-6, α = softplus + `alpha_offset`, β = softplus + 1e-6.

    Args:
      raw: [..., 4 * outputs].
      alpha_offset: the least α; above 1, so that the variances exist.

    Returns:
      `(gamma, nu, alpha, beta)`, each [..., outputs], for `evidential_loss`.
    """
    gamma, *positive = _split(raw, 4)
    nu, alpha, beta = map(jax.nn.softplus, positive)
    return gamma, nu + _FLOOR, alpha + alpha_offset, beta + _FLOOR


def count_outputs(raw: jax.Array, width: int) -> int:
    """How many outputs a layer [..., outputs × width] describes."""
    if raw.ndim == 0 or raw.shape[-1] % width:
        raise ValueError(f"the last axis must hold {width} values for each output; got {raw.shape}")
    return raw.shape[-1] // width


@_jit
def squared_error(
    prediction: ArrayLike, target: ArrayLike, *, where: ArrayLike | None = None
) -> jax.Array:
    """(y − ŷ)².

    Args:
      prediction: ŷ, [...].
      target: y, [...].
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    return _on_error(jnp.square, target, where, prediction=prediction)


@_jit
def gaussian_nll_log_std(
    mean: ArrayLike, log_std: ArrayLike, target: ArrayLike, *, where: ArrayLike | None = None
) -> jax.Array:
    """Gaussian negative log likelihood: log σ + ½ ((y − μ)/σ)² + ½ log 2π.

    Args:
      mean: μ, [...].
      log_std: log σ, [...] or scalar.
      target: y, [...].
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    return _on_error(_gaussian_nll, target, where, mean=mean, log_std=log_std)


@_jit
def gaussian_nll_log_var(
    mean: ArrayLike, log_var: ArrayLike, target: ArrayLike, *, where: ArrayLike | None = None
) -> jax.Array:
    """Gaussian negative log likelihood: ½ log σ² + ½ (y − μ)²/σ² + ½ log 2π.

    Args:
      mean: μ, [...].
      log_var: log σ², [...] or scalar.
      target: y, [...].
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    return _on_error(
        lambda e, v: _gaussian_nll(e, v / 2), target, where, mean=mean, log_var=log_var
    )


@_jit
def beta_nll(
    mean: ArrayLike,
    log_var: ArrayLike,
    target: ArrayLike,
    *,
    beta: ArrayLike = 0.5,
    where: ArrayLike | None = None,
) -> jax.Array:
    """β-NLL: stop_gradient(σ^2β) × Gaussian NLL (Seitzer et al. 2022, arXiv:2203.09168).

    The weight keeps badly fitted rows from being written off as noise.

    Args:
      mean: μ, [...].
      log_var: log σ², [...] or scalar.
      target: y, [...].
      beta: 0 gives the NLL; 1 gives the mean the gradient of squared error.
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """

    def loss(error: jax.Array, log_var: jax.Array, beta: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(jnp.exp(beta * log_var)) * _gaussian_nll(error, log_var / 2)

    return _on_error(loss, target, where, mean=mean, log_var=log_var, beta=beta)


@_jit
def student_t_nll(
    loc: ArrayLike,
    scale: ArrayLike,
    df: ArrayLike,
    target: ArrayLike,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Student-t negative log likelihood.

    log Γ(ν/2) − log Γ((ν+1)/2) + ½ log(πνs²) + (ν+1)/2 · log(1 + (y − μ)²/(νs²))

    Args:
      loc: μ, [...].
      scale: s > 0, [...] or scalar.
      df: ν > 0, [...] or scalar.
      target: y, [...].
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    return _on_error(
        lambda e, s, df: _student_t_nll(e, jnp.log(s), df),
        target,
        where,
        loc=loc,
        scale=scale,
        df=df,
    )


@_jit
def nig_nll(
    gamma: ArrayLike,
    nu: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    target: ArrayLike,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Negative log marginal likelihood of a normal-inverse-gamma distribution.

    −log Student-t(y; df = 2α, location γ, squared scale β(1+ν)/(να)), from Amini et al. 2020,
    arXiv:1910.02600.

    Args:
      gamma: γ, [...].
      nu: ν > 0, [...] or scalar.
      alpha: α > 0, [...] or scalar.
      beta: β > 0, [...] or scalar.
      target: y, [...].
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    return evidential_loss(gamma, nu, alpha, beta, target, reg_weight=0.0, where=where)


@_jit
def evidential_loss(
    gamma: ArrayLike,
    nu: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    target: ArrayLike,
    *,
    reg_weight: ArrayLike,
    regularizer: Literal["amini", "meinert"] = "amini",
    where: ArrayLike | None = None,
) -> jax.Array:
    """`nig_nll` + λ |y − γ| (2ν + α), which charges for evidence spent on errors.

    Args:
      gamma: γ, [...].
      nu: ν > 0, [...] or scalar.
      alpha: α > 0, [...] or scalar.
      beta: β > 0, [...] or scalar.
      target: y, [...].
      reg_weight: λ ≥ 0, [...] or scalar.
      regularizer: "amini" as above, or "meinert", which divides the error by the Student-t
        scale (Meinert et al. 2023, arXiv:2205.10060).
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    check_choice("regularizer", regularizer, ("amini", "meinert"))

    def loss(
        error: jax.Array, nu: jax.Array, alpha: jax.Array, beta: jax.Array, weight: jax.Array
    ) -> jax.Array:
        log_scale = (jnp.log(beta) + jnp.log1p(nu) - jnp.log(nu) - jnp.log(alpha)) / 2
        miss = jnp.abs(error) * (jnp.exp(-log_scale) if regularizer == "meinert" else 1)
        return _student_t_nll(error, log_scale, 2 * alpha) + weight * miss * (2 * nu + alpha)

    return _on_error(
        loss, target, where, gamma=gamma, nu=nu, alpha=alpha, beta=beta, reg_weight=reg_weight
    )


@_jit
def gaussian_crps(
    mean: ArrayLike, std: ArrayLike, target: ArrayLike, *, where: ArrayLike | None = None
) -> jax.Array:
    """Continuous ranked probability score of a Gaussian, in the target's units.

    σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π) with z = (y − μ)/σ; the absolute error where σ = 0.

    Args:
      mean: μ, [...].
      std: σ ≥ 0, [...] or scalar.
      target: y, [...].
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """

    def loss(error: jax.Array, std: jax.Array) -> jax.Array:
        # Where z is saturated it is a constant, so that no derivative divides by a tiny σ.
        near = jnp.abs(error) < _SATURATED_Z * std
        z = jnp.where(near, error / jnp.where(near, std, 1), _SATURATED_Z * jnp.sign(error))
        cdf, density = special.cdf_and_density(z)
        return error * (2 * cdf - 1) + std * (2 * density - special.half_mean_difference())

    return _on_error(loss, target, where, mean=mean, std=std)


@_jit
def pinball(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    quantile: ArrayLike = 0.5,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Quantile loss: max(τ (y − q), (τ − 1)(y − q)), least when q is the τ-quantile.

    Args:
      prediction: q, [...].
      target: y, [...].
      quantile: τ in (0, 1), [...] or scalar.
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    return _on_error(
        lambda e, q: jnp.maximum(q * e, (q - 1) * e),
        target,
        where,
        prediction=prediction,
        quantile=quantile,
    )


@_jit
def ppo_clipped(
    log_prob: ArrayLike,
    old_log_prob: ArrayLike,
    advantage: ArrayLike,
    *,
    clip: ArrayLike = 0.2,
    where: ArrayLike | None = None,
) -> jax.Array:
    """PPO's clipped objective as a loss: −min(ρA, clip(ρ, 1 − ε, 1 + ε) A).

    ρ = exp(log_prob − old_log_prob). From Schulman et al. 2017, arXiv:1707.06347.

    Args:
      log_prob: of the action under the current policy, [...]. Gradients flow only here.
      old_log_prob: under the policy that drew it, [...].
      advantage: A, [...]. NaN marks a masked element.
      clip: ε.
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """
    new, old, gain, clip = _checked(
        dict(log_prob=log_prob, old_log_prob=old_log_prob, advantage=advantage), {"clip": clip}
    )
    old, gain = jax.lax.stop_gradient((old, gain))
    counted = element_mask(where, gain.shape)
    gain = jnp.where(counted, gain, 0)
    log_ratio = jnp.where(jnp.isnan(gain) | ~counted, 0, new - old)
    # Clipping before the exponential keeps a clipped ratio from overflowing.
    capped = jnp.minimum(log_ratio, jnp.log1p(clip))
    floored = jnp.maximum(log_ratio, jnp.log1p(-jnp.minimum(clip, 1)))
    return -gain * jnp.exp(jnp.where(gain < 0, floored, capped))


@_jit
def laplace_nll(
    loc: ArrayLike, log_scale: ArrayLike, target: ArrayLike, *, where: ArrayLike | None = None
) -> jax.Array:
    """Laplace negative log likelihood: |y − μ| / b + log 2b.

    Args:
      loc: μ, [...].
      log_scale: log b, [...] or scalar.
      target: y, [...].
      where: the elements that count, [...]; the others give zero.

    Returns:
      The loss, [...].
    """

    def loss(error: jax.Array, log_scale: jax.Array) -> jax.Array:
        return jnp.abs(error) * jnp.exp(-log_scale) + log_scale + math.log(2)

    return _on_error(loss, target, where, loc=loc, log_scale=log_scale)


class Distribution(Protocol):
    """A `Predictive`, or a distrax distribution."""

    def log_prob(self, value: jax.Array) -> ArrayLike:
        """Element by element."""


def negative_log_prob(
    distribution: Distribution, target: ArrayLike, *, where: ArrayLike | None = None
) -> jax.Array:
    """−log p(y), [...], for any distribution; NaN and `where` act as in the other losses."""
    y = _at_least_float32(target)
    counted, missing = element_mask(where, y.shape), jnp.isnan(y)
    each = -jnp.asarray(distribution.log_prob(jnp.where(missing | ~counted, 1, y)))
    return jnp.where(counted, jnp.where(missing, jnp.nan, each), 0)


def masked_mean(values: jax.Array, where: ArrayLike) -> jax.Array:
    """The mean of the values in a mask; zero, and not NaN, if it is empty."""
    counted = element_mask(where, values.shape)
    return jnp.where(counted, values, 0).sum() / jnp.maximum(counted.sum(dtype=values.dtype), 1)


def _gaussian_nll(error: jax.Array, log_std: jax.Array) -> jax.Array:
    # 1/σ in two factors, each finite where a single one would give 0 × inf.
    root = jnp.exp(-log_std / 2)
    return log_std - special.log_density(error * root * root)


def _student_t_nll(error: jax.Array, log_scale: jax.Array, df: jax.Array) -> jax.Array:
    return log_scale - special.log_density(error * jnp.exp(-log_scale), df)


def _on_error(
    loss: Callable[..., jax.Array], target: ArrayLike, where: ArrayLike | None, **named: ArrayLike
) -> jax.Array:
    """Calls `loss(target − first, *others)` with shapes checked and NaN targets kept out."""
    (name, location), *others = named.items()
    centre, y, *parameters = _checked({name: location, "target": target}, dict(others))
    missing = jnp.isnan(y)
    error = jnp.where(missing, 0, y - centre)
    if where is None:
        return jnp.where(missing, jnp.nan, loss(error, *parameters))
    # Masked elements may hold anything, so they get harmless values before the loss sees them.
    counted = element_mask(where, y.shape)
    each = loss(*(jnp.where(counted, value, 1) for value in (error, *parameters)))
    return jnp.where(counted, jnp.where(missing, jnp.nan, each), 0)


def _checked(alike: dict[str, ArrayLike], or_scalar: dict[str, ArrayLike]) -> list[jax.Array]:
    arrays = {name: _at_least_float32(value) for name, value in (alike | or_scalar).items()}
    reference = list(alike)[-1]
    shape = arrays[reference].shape
    for name, array in arrays.items():
        if array.shape != shape and not (name in or_scalar and array.ndim == 0):
            raise ValueError(
                f"{name} has shape {array.shape} but {reference} has shape {shape}; "
                "they must match, since broadcasting would pair the wrong rows"
            )
    double = any(a.dtype == jnp.float64 and not a.weak_type for a in arrays.values())
    dtype = jnp.float64 if double or all(a.weak_type for a in arrays.values()) else jnp.float32
    return [array.astype(jax.dtypes.canonicalize_dtype(dtype)) for array in arrays.values()]


def _at_least_float32(value: ArrayLike) -> jax.Array:
    array = jnp.asarray(value)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def _split(raw: ArrayLike, parts: int) -> list[jax.Array]:
    raw = _at_least_float32(raw)
    count_outputs(raw, parts)
    return jnp.split(raw, parts, axis=-1)
