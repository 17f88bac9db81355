"""The abstract distribution that every prediction is."""

import abc
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import ArrayLike as HostArrayLike

from jaxuq import registry, special
from jaxuq.arrays import Array, Numeric, as_rank, floating, namespace, row_blocks
from jaxuq.distributions import draws, quadrature
from jaxuq.distributions.components import Components
from jaxuq.errors import check_fraction

Values = ArrayLike | HostArrayLike
T = TypeVar("T")

_BLOCK_ELEMENTS = 1 << 17  # Over all fields; temporaries then stay in the processor's cache.
_CRPS_COST = 16  # About how many times more temporaries it needs than the cdf.
_MOST_THREADS = 8
_PROBITS = np.linspace(-5, 5, 41)  # Where a distribution without a rule of its own is sampled.


class Moments(NamedTuple):
    """The mean, and the two parts of the variance; each [*shape]."""

    mean: Array
    aleatoric: Array
    epistemic: Array

    def with_same_share(self, mean: Array, variance: Array) -> "Moments":
        """Other moments, whose variance is split in the same proportion."""
        share = self.epistemic / (self.aleatoric + self.epistemic + 1e-30)
        share = namespace(share).nan_to_num(share)
        return Moments(mean, (1 - share) * variance, share * variance)


class Predictive(abc.ABC):
    """An independent distribution for each target value.

    Build one with `normal`, `student_t`, `mixture` or `from_*`. It is a pytree. With JAX fields
    each method can be jitted, vmapped and differentiated; with NumPy fields, as `Model.predict`
    returns, methods compute in NumPy and compile nothing.

    A subclass is a `records.record` whose leaves all lead with `shape`. It gives `shape`,
    `_moments`, `_log_prob`, `_cdf` and `_quantile`; the other hooks have defaults.
    """

    @staticmethod
    def normal(mean: Values, std: Values, *, epistemic_share: Values = 0.0) -> "Predictive":
        """One Gaussian for each element. Arguments have one shape, or are scalars."""
        return _built_in("LocationScale").checked(mean, std, None, epistemic_share)

    @staticmethod
    def student_t(
        loc: Values, scale: Values, df: Values, *, epistemic_share: Values = 0.0
    ) -> "Predictive":
        """One Student-t for each element. Arguments have one shape, or are scalars."""
        return _built_in("LocationScale").checked(loc, scale, df, epistemic_share)

    @staticmethod
    def from_evidential(gamma: Array, nu: Array, alpha: Array, beta: Array) -> "Predictive":
        """Student-t(γ, β(1+ν)/(να), 2α), of whose variance 1/(1+ν) is epistemic."""
        scale = ((beta + beta / nu) / alpha) ** 0.5
        return Predictive.student_t(gamma, scale, 2 * alpha, epistemic_share=1 / (1 + nu))

    @staticmethod
    def from_quantiles(values: Values, levels: Sequence[float]) -> "Predictive":
        """Passes through quantiles [levels, *shape], with Gaussian tails."""
        return _built_in("Quantiles").checked(values, levels)

    @staticmethod
    def from_samples(samples: Values) -> "Predictive":
        """A continuous distribution through the order statistics of draws [samples, *shape]."""
        return _built_in("Quantiles").of_samples(samples)

    @staticmethod
    def from_distrax(distribution: Any) -> "Predictive":
        """From a continuous distrax or TFP distribution over scalars.

        Gaussians, Student-ts, Laplaces and their mixtures are exact. Any other must have a cdf,
        and is tabulated at 129 quantiles.
        """
        from jaxuq.distributions import distrax_bridge

        return distrax_bridge.to_predictive(distribution)

    @staticmethod
    def mixture(
        members: Sequence["Predictive"], weights: Sequence[Numeric] | Array | None = None
    ) -> "Predictive":
        """Pools members of one shape; `weights` holds a scalar or an array for each member."""
        return _built_in("Mixture").of(members, weights)

    @staticmethod
    def concatenate(parts: Sequence["Predictive"], axis: int = 0) -> "Predictive":
        """Joins predictions, of any kinds, for different rows or outputs."""
        return _built_in("Piecewise").join(parts, axis)

    def pool(self, axis: int = 0) -> "Predictive":
        """The equal mixture along a batch axis, such as one that vmap added over members."""
        return _built_in("Mixture").along(self, axis)

    def affine(self, shift: Numeric, factor: Numeric) -> "Predictive":
        """The distribution of shift + factor · Y, for factor > 0; both broadcast to `shape`."""
        return self._affine(as_rank(shift, self.ndim), as_rank(factor, self.ndim))

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the target: [n] or [n, outputs]."""

    @property
    def ndim(self) -> int:
        """The length of `shape`."""
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: object) -> Self:
        """The predictions for some rows or outputs, indexed like the target."""
        indices, rank = index if isinstance(index, tuple) else (index,), self.ndim
        return jax.tree.map(lambda leaf: leaf[*indices, *[slice(None)] * (leaf.ndim - rank)], self)

    def mean(self) -> Array:
        """E[Y], [*shape]."""
        return self._in_blocks(lambda part: part._mean())

    def moments(self) -> Moments:
        """The mean and both variances, in one pass."""
        return self._in_blocks(lambda part: part._moments())

    def variance(self) -> Array:
        """Aleatoric plus epistemic variance, [*shape]."""
        moments = self.moments()
        return moments.aleatoric + moments.epistemic

    def stddev(self) -> Array:
        """The square root of `variance`, [*shape]."""
        return self.variance() ** 0.5

    def aleatoric_variance(self) -> Array:
        """Noise that more rows would not remove: the members' mean variance, [*shape]."""
        return self.moments().aleatoric

    def epistemic_variance(self) -> Array:
        """Uncertainty about the function: the variance of the members' means, [*shape]."""
        return self.moments().epistemic

    def log_prob(self, value: Values) -> Array:
        """The log of the probability of `value` where `is_mass(value)`, and else of the density.

        `value` is a scalar or ends in `shape`. An impossible one gives −inf.
        """
        return self._at(lambda part, y: part._log_prob(y), value)

    def is_mass(self, value: Values) -> Array:
        """Whether `value` has a probability of its own, as a count or an exact zero does."""
        return self._at(lambda part, y: part._is_mass(y), value)

    def cdf(self, value: Values) -> Array:
        """P(Y ≤ value); `value` is a scalar or ends in `shape`."""
        return self._at(lambda part, y: part._cdf(y), value)

    def sf(self, value: Values) -> Array:
        """P(Y > value), accurate where 1 − cdf would round to zero."""
        return self._at(lambda part, y: part._sf(y), value)

    def crps(self, value: Values) -> Array:
        """Continuous ranked probability score, ∫ (F(t) − 1[value ≤ t])² dt, for each element."""
        return self._at(lambda part, y: part._crps(y), value, cost=_CRPS_COST)

    def quantile(self, level: Values) -> Array:
        """The inverse of `cdf`: [*shape] for one level, [*levels, *shape] for several."""
        xp = namespace(level)
        level = xp.asarray(level, dtype=float)
        if xp is np and not np.all((level >= 0) & (level <= 1)):
            raise ValueError(f"a quantile level must lie between 0 and 1; got {level}")
        levels = level.reshape(level.shape + (1,) * self.ndim)
        levels = self._namespace(level).broadcast_to(levels, level.shape + self.shape)
        return self._at(lambda part, y: part._quantile(y), levels)

    def median(self) -> Array:
        """`quantile(0.5)`, [*shape]."""
        return self.quantile(0.5)

    def interval(self, coverage: float = 0.9) -> tuple[Array, Array]:
        """The central interval `(lower, upper)` that holds the target with this probability."""
        if not isinstance(coverage, jax.core.Tracer):
            check_fraction("coverage", coverage)
        return self._interval(coverage)

    def sample(self, *, seed: int | jax.Array, sample_shape: int | Sequence[int] = ()) -> Array:
        """Independent draws, [*sample_shape, *shape]; `seed` is a JAX key or an integer."""
        key = jax.random.key(seed) if isinstance(seed, int | np.integer) else seed
        shape = (*np.atleast_1d(sample_shape).astype(int).tolist(), *self.shape)
        source = jax.tree.map(jnp.asarray, self) if isinstance(key, jax.core.Tracer) else self
        return source._broadcast_to(shape)._sample(key)

    def to_distrax(self) -> Any:
        """The same distribution as a distrax object, in JAX's default precision."""
        from jaxuq.distributions import distrax_bridge

        flat = self._components()
        return distrax_bridge.from_components(flat) if flat else distrax_bridge.Adapter(self)

    def map_components(self, function: Callable[..., "Predictive"], *arrays: Array) -> "Predictive":
        """Replaces each innermost distribution d by `function(d, *arrays)`.

        The arrays have the rank of `shape`, and gain axes as d has them.
        """
        return function(self, *arrays)

    def spread_members(self, factor: Array) -> "Predictive":
        """Multiplies each member's distance from the mean; `factor` has the rank of `shape`."""
        return self

    def stretch(self, factor: Numeric) -> "Predictive":
        """Widens each innermost distribution about its own mean."""
        return self.map_components(lambda d, by: d._stretch(by), as_rank(factor, self.ndim))

    def __repr__(self) -> str:
        leaves = jax.tree.leaves(self)
        if not all(isinstance(leaf, np.ndarray | np.generic | jax.Array) for leaf in leaves):
            return f"{type(self).__name__}(...)"
        facts = [f"shape={self.shape}"]
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            head = self[:3] if self.shape else self
            for name, values in (("mean", head.mean()), ("std", head.stddev())):
                text = ", ".join(f"{value:.6g}" for value in np.ravel(values))
                facts.append(f"{name}=[{text}{', ...' if head.shape != self.shape else ''}]")
        return f"{type(self).__name__}({', '.join(facts)})"

    # The hooks. Values have the rank of `shape` and broadcast against it; levels have that shape.

    @abc.abstractmethod
    def _moments(self) -> Moments: ...

    @abc.abstractmethod
    def _log_prob(self, value: Array) -> Array: ...

    @abc.abstractmethod
    def _cdf(self, value: Array) -> Array: ...

    @abc.abstractmethod
    def _quantile(self, level: Array) -> Array: ...

    def _margins(self) -> "Predictive":
        """Without any tie between outputs."""
        return self

    def _mean(self) -> Array:
        return self._moments().mean

    def _moments_after(self, function: Callable[[Array], Array]) -> Moments:
        """The moments of function(Y), which takes values with any further axes."""
        points, weights = self._nodes()
        values = function(points)
        mean = (weights * values).sum(-1)
        variance = (weights * (values - mean[..., None]) ** 2).sum(-1)
        return self._moments().with_same_share(mean, variance)

    def _is_mass(self, value: Array) -> Array:
        return self._namespace(value).zeros(jnp.broadcast_shapes(value.shape, self.shape), bool)

    def _sf(self, value: Array) -> Array:
        return 1 - self._cdf(value)

    def _crps(self, value: Array) -> Array:
        xp, at_nodes, value = self._namespace(value), self[..., None], value[..., None]
        knots = xp.sort(xp.concatenate([self._knots(), value], -1), axis=-1)

        def squared_gap(t: Array) -> Array:
            cdf = at_nodes._cdf(t)
            # In float32, rounding in 1 − cdf would add up along a long tail.
            sf = 1 - cdf if cdf.dtype == np.float64 else at_nodes._sf(t)
            return xp.where(t < value, cdf, sf) ** 2

        return quadrature.integrate(squared_gap, knots)

    def _interval(self, coverage: float) -> tuple[Array, Array]:
        return self.quantile((1 - coverage) / 2), self.quantile((1 + coverage) / 2)

    def _sample(self, key: jax.Array) -> Array:
        level = draws.uniform(self._namespace(key), key, self.shape)
        return self._at(lambda part, y: part._quantile(y), level)

    def _knots(self) -> Array:
        """Sorted points [*shape, knots] that span the distribution and include its jumps."""
        levels = special.scipy_special().ndtr(_PROBITS)
        return self._namespace().moveaxis(self.quantile(levels), 0, -1)

    def _nodes(self) -> tuple[Array, Array]:
        """Points and weights [*shape, nodes], such that E[g(Y)] is about Σ weight g(point)."""
        weights = np.exp(special.log_density(_PROBITS))
        return Predictive._knots(self), as_rank(weights / weights.sum(), self.ndim + 1)

    def _components(self) -> Components | None:
        """The distribution as a flat mixture of Gaussians or Student-ts, if it is one."""
        return None

    def _affine(self, shift: Array, factor: Array) -> "Predictive":
        return _built_in("Affine").applied_to(self, shift, factor)

    def _stretch(self, factor: Array) -> "Predictive":
        return self._affine((1 - factor) * self._mean(), factor)

    def _namespace(self, *others: object) -> ModuleType:
        traced = [other for other in others if isinstance(other, jax.core.Tracer)]
        return namespace(*jax.tree.leaves(self), *traced)

    def _broadcast_to(self, shape: tuple[int, ...]) -> Self:
        xp, rank = self._namespace(), self.ndim
        if shape == self.shape:
            return self
        return jax.tree.map(lambda leaf: xp.broadcast_to(leaf, shape + leaf.shape[rank:]), self)

    def _at(self, function: Callable[[Self, Array], Array], value: Values, cost: int = 1) -> Array:
        """Checks the values' shape, and applies `function(distribution, values)`."""
        xp = self._namespace(value)
        values = xp.asarray(value, dtype=float)
        if values.ndim and self.shape and values.shape[-self.ndim :] != self.shape:
            raise ValueError(
                f"the values have shape {values.shape} but the prediction has shape {self.shape}"
            )
        values = xp.broadcast_to(values, values.shape or self.shape)
        if xp is jnp:
            as_jax = jax.tree.map(jnp.asarray, self)
            dtype = floating(jax.tree.leaves(as_jax)[0]).dtype
            return function(as_jax._broadcast_to(values.shape), values.astype(dtype))
        if values.ndim > self.ndim > 0 and values.size * self._width() > _BLOCK_ELEMENTS:
            return np.stack([self._at(function, part, cost) for part in values])
        return self._broadcast_to(values.shape)._in_blocks(function, values, cost=cost)

    def _width(self) -> int:
        """Stored numbers for each element."""
        return sum(int(np.prod(leaf.shape[self.ndim :])) for leaf in jax.tree.leaves(self))

    def _in_blocks(self, function: Callable[..., T], *values: Array, cost: int = 1) -> T:
        """`function(self, *values)`; NumPy work goes in blocks of rows, over all cores."""
        if self._namespace() is jnp:
            return function(self, *values)

        def run(rows: slice | None) -> T:
            with np.errstate(all="ignore"):  # Branches that `where` discards may overflow.
                if rows is None:
                    return function(self, *values)
                return function(self[rows], *(value[rows] for value in values))

        if not self.shape or len(self) == 1:
            return run(None)
        width = cost * self._width() * int(np.prod(self.shape[1:]))
        blocks = row_blocks(len(self), width, _BLOCK_ELEMENTS)
        if len(blocks) == 1:
            return run(None)
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            return jax.tree.map(lambda *parts: np.concatenate(parts), *pool.map(run, blocks))


def _built_in(name: str) -> Any:
    """A subclass that the base offers a shorthand for; each registers itself on import."""
    entry = registry.by_tag(f"jaxuq.{name}")
    assert entry is not None
    return entry.kind
