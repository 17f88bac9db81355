"""To and from distrax objects. It is imported on demand, since distrax is slow to load."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import registry, special
from jaxuq.arrays import Array, lenient_promotion
from jaxuq.distributions.components import NORMAL_DF, Components

_LEVELS = special.scipy_special().ndtr(np.linspace(-4.5, 4.5, 129))
_PROBES, _REACH, _BISECTIONS = 64, 100, 40  # Quantiles are sought that far beyond some draws.


def to_predictive(distribution: Any) -> Any:
    """See `Predictive.from_distrax`."""
    # A TFP distribution that distrax has wrapped keeps the original in this attribute.
    distribution = getattr(distribution, "_distribution", distribution)
    name = type(distribution).__name__
    if name in ("Independent", "MultivariateNormalDiag"):
        inner = getattr(distribution, "distribution", None)
        is_normal = name == "MultivariateNormalDiag"
        return to_predictive(
            distrax.Normal(distribution.mean(), distribution.stddev()) if is_normal else inner
        )
    if tuple(distribution.event_shape) or not jnp.issubdtype(distribution.dtype, jnp.floating):
        raise TypeError(f"a {name} is not a continuous distribution over scalars")
    if name == "MixtureSameFamily":
        parts = to_predictive(distribution.components_distribution)
        choice = distribution.mixture_distribution
        weights = jax.nn.softmax(choice.logits) if choice.probs is None else choice.probs
        return _kind("Mixture")((parts,), (jnp.broadcast_to(weights, parts.shape),), modes=True)
    if name not in ("Normal", "StudentT", "Laplace"):
        with lenient_promotion():
            return _kind("Quantiles").checked(_quantiles(distribution), _LEVELS)
    shape = tuple(distribution.batch_shape)
    loc, scale = (jnp.broadcast_to(a, shape) for a in (distribution.loc, distribution.scale))
    if name == "Laplace":
        return _kind("Laplace")(loc, scale)
    df = jnp.broadcast_to(distribution.df, shape) if name == "StudentT" else None
    return _kind("LocationScale").checked(loc, scale, df, 0.0)


def _kind(name: str) -> Any:
    """By its tag, since those classes' base imports this module."""
    entry = registry.by_tag(f"jaxuq.{name}")
    assert entry is not None
    return entry.kind


def _quantiles(distribution: Any) -> jax.Array:
    """[levels, *shape], by bisection of the cdf; the gradient is the implicit function's."""
    draws = jax.lax.stop_gradient(distribution.sample(seed=jax.random.key(0), sample_shape=_PROBES))
    levels = jnp.asarray(_LEVELS, draws.dtype).reshape(-1, *[1] * (draws.ndim - 1))
    low, high = draws.min(0) + 0 * levels, draws.max(0) + 0 * levels
    cdf_of = jax.vmap(distribution.cdf)
    try:
        jax.eval_shape(cdf_of, low)
    except NotImplementedError:
        name = type(distribution).__name__
        raise TypeError(f"a {name} has no cdf; use Predictive.from_samples") from None

    def halve(_: object, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        cdf = jax.lax.stop_gradient(cdf_of(middle))
        reached = jnp.where(jnp.isnan(cdf), middle > high, cdf >= levels)  # NaN: past a bound.
        return jnp.where(reached, ends[0], middle), jnp.where(reached, middle, ends[1])

    reach = _REACH * (high - low)
    root = jax.lax.fori_loop(0, _BISECTIONS, halve, (low - reach, high + reach))[1]
    density = jax.lax.stop_gradient(jnp.maximum(distribution.prob(root), 1e-30))
    step = (levels - cdf_of(root)) / density
    return root + jnp.nan_to_num(step - jax.lax.stop_gradient(step))


def from_components(components: Components) -> distrax.Distribution:
    """A flat mixture, in distrax's own classes."""
    weights, loc, scale, df = jax.tree.map(jnp.asarray, components)
    if df is None:
        each = distrax.Normal(loc, scale)
    else:
        # distrax has no Student-t of its own, and wraps that of its dependency.
        from tensorflow_probability.substrates.jax import distributions

        student_t = distributions.StudentT(jnp.minimum(df, NORMAL_DF), loc, scale)
        each = distrax.as_distribution(student_t)
    if df is None and loc.shape[-1] == 1:
        return each[..., 0]
    return distrax.MixtureSameFamily(distrax.Categorical(probs=weights), each)


class Adapter(distrax.Distribution):
    """Any other prediction behind distrax's interface."""

    def __init__(self, prediction: Any) -> None:
        self._prediction = jax.tree.map(jnp.asarray, prediction)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._prediction.shape

    def _sample_n(self, key: jax.Array, n: int) -> Array:
        return self._prediction.sample(seed=key, sample_shape=n)

    def log_prob(self, value: Array) -> Array:
        return self._prediction.log_prob(self._broadcast(value))

    def log_cdf(self, value: Array) -> Array:
        return jnp.log(self._prediction.cdf(self._broadcast(value)))

    def mean(self) -> Array:
        return self._prediction.mean()

    def variance(self) -> Array:
        return self._prediction.variance()

    def median(self) -> Array:
        return self._prediction.median()

    def __getitem__(self, index: object) -> "Adapter":
        return Adapter(self._prediction[index])

    def _broadcast(self, value: Array) -> Array:
        return jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), self.batch_shape))
