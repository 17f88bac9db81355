"""The one result type: a weighted mixture of Gaussian or Student-t components."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import _mixture, _special, conformal
from jaxuq._special import namespace
from jaxuq.errors import check_fraction

_FIELDS = ("weights", "loc", "scale", "df", "epistemic_share", "mode_offset")
_BLOCK_ELEMENTS = 1 << 15  # Temporaries of this size stay in the processor's cache.


def _by_blocks(moment: Callable[["Predictive"], Any]) -> Callable[["Predictive"], Any]:
    """Keeps the temporaries of a moment small, for many host rows."""

    @functools.wraps(moment)
    def method(self: "Predictive") -> Any:
        if (
            not isinstance(self.loc, np.ndarray)
            or self.loc.size <= _BLOCK_ELEMENTS
            or not self.shape
        ):
            return moment(self)
        step = max(1, _BLOCK_ELEMENTS // self.loc[0].size)
        return np.concatenate([moment(self[at : at + step]) for at in range(0, len(self), step)])

    return method


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=_FIELDS, meta_fields=["conformal_scores"]
)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Predictive:
    """An independent distribution for each target value.

    Build one with `normal`, `student_t` and `mixture`. It is a pytree. With JAX fields every
    method can be jitted, vmapped and differentiated; with NumPy fields, as `Model.predict`
    returns, methods compute in NumPy and compile nothing.

    Attributes:
      weights: [*shape, components], summing to one over the last axis.
      loc: each component's centre, same shape.
      scale: each component's scale, same shape.
      df: degrees of freedom above 1, same shape; infinite, or None for all, where Gaussian.
      epistemic_share: the part of each component's own variance that is epistemic, same shape.
      mode_offset: where one member's noise has several modes, how far each lies from that
        member's mean, so that their spread counts as aleatoric; same shape, or None for zero.
      conformal_scores: set by `Model.conformalize`; they change `interval` alone.
    """

    weights: Any
    loc: Any
    scale: Any
    df: Any
    epistemic_share: Any
    mode_offset: Any = None
    conformal_scores: conformal.Scores | None = None

    @classmethod
    def normal(cls, mean: Any, std: Any, *, epistemic_share: Any = 0.0) -> "Predictive":
        """One Gaussian for each element of the broadcast arguments."""
        return cls.student_t(mean, std, None, epistemic_share=epistemic_share)

    @classmethod
    def student_t(
        cls, loc: Any, scale: Any, df: Any, *, epistemic_share: Any = 0.0
    ) -> "Predictive":
        """One Student-t for each element of the broadcast arguments."""
        fields = (1.0, loc, scale, df, epistemic_share)
        xp = namespace(*fields)
        shape = np.broadcast_shapes(*(np.shape(field) for field in fields))
        return cls(
            *(
                None if f is None else xp.broadcast_to(_floating(xp, f), shape)[..., None]
                for f in fields
            )
        )

    @classmethod
    def mixture(cls, members: Sequence["Predictive"], weights: Any = None) -> "Predictive":
        """Pools members of one shape; `weights` holds a broadcastable entry for each member."""
        weights = [1.0] * len(members) if weights is None else weights
        xp = namespace(*(member.loc for member in members), *weights)
        total = sum(weights)
        members = [
            member.replace(weights=member.weights * xp.asarray(weight / total)[..., None])
            for member, weight in zip(members, weights, strict=True)
        ]
        return cls.concatenate(members, axis=-1)

    @classmethod
    def concatenate(cls, parts: Sequence["Predictive"], axis: int = 0) -> "Predictive":
        """Joins predictions for different rows."""
        xp = namespace(*(part.loc for part in parts))
        for name, neutral in (("df", xp.inf), ("mode_offset", 0.0)):
            if any(getattr(part, name) is not None for part in parts):
                parts = [
                    part.replace(**{name: xp.full_like(part.loc, neutral)})
                    if getattr(part, name) is None
                    else part
                    for part in parts
                ]
        return jax.tree.map(lambda *fields: xp.concatenate(fields, axis=axis), *parts)

    def pool(self, axis: int = 0) -> "Predictive":
        """Turns a batch axis, such as one that vmap added over members, into equal components."""
        xp, size = namespace(self.loc), self.shape[axis]

        def merge(field: Any) -> Any:
            moved = xp.moveaxis(field, axis % len(self.shape), -2)
            return moved.reshape(*moved.shape[:-2], size * moved.shape[-1])

        return jax.tree.map(merge, self.replace(weights=self.weights / size))

    def affine(self, shift: Any, factor: Any) -> "Predictive":
        """The distribution of shift + factor · Y, for factor > 0; both broadcast to `shape`."""
        xp = namespace(self.loc, shift, factor)
        shift, factor = xp.asarray(shift)[..., None], xp.asarray(factor)[..., None]
        return self.replace(
            loc=shift + factor * self.loc,
            scale=factor * self.scale,
            mode_offset=None if self.mode_offset is None else factor * self.mode_offset,
        )

    def replace(self, **fields: Any) -> "Predictive":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **fields)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the target: [n] or [n, outputs]."""
        return self.loc.shape[:-1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Predictive":
        """The predictions for some rows or outputs, indexed like the target."""
        index = index if isinstance(index, tuple) else (index,)
        chosen = jax.tree.map(lambda field: field[(*index, slice(None))], self)
        scores = self.conformal_scores
        if scores is not None and scores.values.ndim > 1 and len(index) > 1:
            chosen = chosen.replace(conformal_scores=conformal.Scores(scores.values[:, index[-1]]))
        return chosen

    @_by_blocks
    def mean(self) -> Any:
        """Σ w μ, [*shape]."""
        # Relative to one component, so that a large offset does not magnify rounding in w.
        return self.loc[..., 0] + (self.weights * (self.loc - self.loc[..., :1])).sum(-1)

    @_by_blocks
    def variance(self) -> Any:
        """Aleatoric plus epistemic variance, [*shape]."""
        return (self.weights * self._component_variance()).sum(-1) + self._spread(self.loc)

    def stddev(self) -> Any:
        """The square root of `variance`, [*shape]."""
        return self.variance() ** 0.5

    @_by_blocks
    def aleatoric_variance(self) -> Any:
        """Noise that more rows would not remove: Σ w ((1 − share) σ² + offset²), [*shape]."""
        within = self._component_variance(1 - self.epistemic_share)
        return (self.weights * (within + self._offset() ** 2)).sum(-1)

    @_by_blocks
    def epistemic_variance(self) -> Any:
        """Doubt about the function: Σ w (share σ² + (μ − offset − mean)²), [*shape]."""
        within = self.weights * self._component_variance(self.epistemic_share)
        return within.sum(-1) + self._spread(self.loc - self._offset())

    def log_prob(self, value: Any) -> Any:
        """Log density at `value`, which is a scalar or ends in `shape`."""
        return self._map(_mixture.log_prob, value)

    def cdf(self, value: Any) -> Any:
        """P(Y ≤ value); `value` is a scalar or ends in `shape`."""
        return self._map(_mixture.cdf, value)

    def crps(self, value: Any) -> Any:
        """Continuous ranked probability score, ∫ (F(t) − 1[value ≤ t])² dt, for each element."""
        return self._map(_mixture.crps, value, cost=max(1, min(self.loc.shape[-1], 32)))

    def quantile(self, level: Any) -> Any:
        """The inverse of `cdf`: [*shape] for one level, [*levels, *shape] for several."""
        xp = namespace(level)
        level = xp.asarray(level, dtype=float)
        if xp is np and not np.all((level >= 0) & (level <= 1)):
            raise ValueError(f"a quantile level must lie between 0 and 1; got {level}")
        levels = level.reshape(level.shape + (1,) * len(self.shape))
        return self._map(_mixture.quantile, xp.broadcast_to(levels, level.shape + self.shape))

    def median(self) -> Any:
        """`quantile(0.5)`, [*shape]."""
        return self.quantile(0.5)

    def interval(self, coverage: float = 0.9) -> tuple[Any, Any]:
        """The central interval `(lower, upper)` that holds the target with this probability."""
        if not isinstance(coverage, jax.core.Tracer):
            check_fraction("coverage", coverage)
        if self.conformal_scores is not None:
            anchors = [self.quantile(level) for level in conformal.ANCHOR_LEVELS]
            return self.conformal_scores.interval(anchors, coverage)
        return self.quantile((1 - coverage) / 2), self.quantile((1 + coverage) / 2)

    def sample(self, *, seed: Any, sample_shape: int | Sequence[int] = ()) -> Any:
        """Independent draws, [*sample_shape, *shape]; `seed` is a JAX key or an integer."""
        key = jax.random.key(seed) if isinstance(seed, int | np.integer) else seed
        shape = (*np.atleast_1d(sample_shape).astype(int).tolist(), *self.shape)
        xp = jnp if isinstance(key, jax.core.Tracer) else namespace(self.loc)
        choice_key, noise_key = jax.random.split(key)
        uniform = xp.asarray(jax.random.uniform(choice_key, shape))
        edges = xp.cumsum(self.weights, axis=-1)
        chosen = sum(uniform >= edges[..., k] for k in range(edges.shape[-1] - 1))

        def pick(field: Any) -> Any:
            every = xp.broadcast_to(field, (*shape, field.shape[-1]))
            return xp.take_along_axis(every, xp.broadcast_to(chosen, shape)[..., None], -1)[..., 0]

        if self.df is None:
            noise = jax.random.normal(noise_key, shape)
        else:
            noise = jax.random.t(noise_key, xp.minimum(pick(self.df), 1e6), shape)
        return pick(self.loc) + pick(self.scale) * xp.asarray(noise)

    def to_distrax(self) -> Any:
        """The same distribution as a distrax object, in JAX's default precision."""
        import distrax

        weights, loc, scale = map(jnp.asarray, (self.weights, self.loc, self.scale))
        if self.df is None:
            components = distrax.Normal(loc, scale)
        else:
            # distrax has no Student-t of its own, and wraps that of its dependency.
            from tensorflow_probability.substrates.jax import distributions

            df = jnp.minimum(jnp.asarray(self.df), 1e6)
            components = distrax.as_distribution(distributions.StudentT(df, loc, scale))
        if self.df is None and loc.shape[-1] == 1:
            return components[..., 0]
        return distrax.MixtureSameFamily(distrax.Categorical(probs=weights), components)

    def __repr__(self) -> str:
        if not isinstance(self.loc, np.ndarray | jax.Array):
            return f"Predictive(loc={self.loc!r})"
        family = "Gaussian" if self.df is None else "Student-t"
        parts = [f"shape={self.shape}", f"components={self.loc.shape[-1]} {family}"]
        if not isinstance(self.loc, jax.core.Tracer):
            head = self[:3] if self.shape else self
            for name, values in (("mean", head.mean()), ("std", head.stddev())):
                text = ", ".join(f"{value:.6g}" for value in np.ravel(values))
                parts.append(f"{name}=[{text}{', ...' if head.shape != self.shape else ''}]")
        conformalized = ["conformal"] if self.conformal_scores else []
        return f"Predictive({', '.join(parts + conformalized)})"

    def _component_variance(self, share: Any = 1.0) -> Any:
        if self.df is None:
            return share * self.scale**2
        xp, df = namespace(self.df), _special.finite_df(self.df)
        finite = share * self.scale**2 * (df / xp.where(df > 2, df - 2, 1))
        return xp.where((df > 2) | (share == 0), finite, xp.inf)

    def _offset(self) -> Any:
        return 0.0 if self.mode_offset is None else self.mode_offset

    def _spread(self, centres: Any) -> Any:
        relative = centres - centres[..., :1]
        centred = relative - (self.weights * relative).sum(-1, keepdims=True)
        return (self.weights * centred**2).sum(-1)

    def _map(self, function: Callable[..., Any], value: Any, cost: int = 1) -> Any:
        """Applies `function(mixture, value)`; NumPy work goes in blocks over all cores."""
        traced = isinstance(value, jax.core.Tracer)
        xp = jnp if traced else namespace(self.loc)
        value = xp.asarray(value, dtype=float)
        if value.ndim and self.shape and value.shape[-len(self.shape) :] != self.shape:
            raise ValueError(
                f"the values have shape {value.shape} but the prediction has shape {self.shape}"
            )
        shape = value.shape or self.shape
        fields = (self.weights, self.loc, self.scale, self.df)
        full = (*shape, self.loc.shape[-1])
        mixture = _mixture.Mixture(*(f if f is None else xp.broadcast_to(f, full) for f in fields))
        value = xp.broadcast_to(value, shape)
        if xp is jnp:
            return function(mixture, value)

        def block(rows: Any) -> np.ndarray:
            with np.errstate(all="ignore"):  # Branches that `where` discards may overflow.
                return function(mixture.take(rows), value[rows])

        if math.prod(full) * cost <= _BLOCK_ELEMENTS or not shape:
            return block(...)
        if len(shape) > len(self.shape) > 0:
            return np.stack([self._map(function, part, cost) for part in value])
        step = max(1, _BLOCK_ELEMENTS // (math.prod(full[1:]) * cost))
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            blocks = (slice(start, start + step) for start in range(0, shape[0], step))
            return np.concatenate(list(pool.map(block, blocks)))


def _floating(xp: Any, value: Any) -> Any:
    array = xp.asarray(value)
    return array if array.dtype in (np.float32, np.float64) else array.astype(float)
