"""Weighted mixtures of any distributions."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence

import jax
import numpy as np

from jaxuq.arrays import Array, Numeric, floating, namespace
from jaxuq.distributions import roots
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.components import Components, choose, log_weighted_sum
from jaxuq.records import record, static


@record("jaxuq.Mixture")
class Mixture(Predictive):
    """Σ w pₖ. Members of one kind share a part, along its last axis.

    Attributes:
      parts: distributions of shape [*shape, members].
      weights: an array for each part, of its shape; all together sum to one over the last axis.
      modes: whether the members are modes of one model's noise. Their spread is then aleatoric;
        otherwise they are rival models, and it is epistemic.
    """

    parts: tuple[Predictive, ...]
    weights: tuple[Array, ...]
    modes: bool = static(default=False)

    @classmethod
    def of(
        cls, members: Sequence[Predictive], weights: Sequence[Numeric] | Array | None = None
    ) -> Predictive:
        """The mixture of members of one shape, with a scalar or an array as each one's weight."""
        shapes = [member.shape for member in members]
        if not shapes or any(shape != shapes[0] for shape in shapes):
            raise ValueError(f"a mixture needs members of one shape; got {shapes}")
        given = [floating(w) for w in ([1.0] * len(members) if weights is None else weights)]
        xp = namespace(*jax.tree.leaves(members), *given)
        if xp is np and any(np.any(weight < 0) for weight in given):
            raise ValueError("a mixture's weights must not be negative")
        given = [xp.broadcast_to(weight, shapes[0]) for weight in given]
        total = sum(given[1:], given[0])
        kinds: dict[Hashable, list[tuple[Predictive, Array]]] = {}
        for member, weight in zip(members, given, strict=True):
            margins = member._margins()  # The last axis will be that of the members.
            kinds.setdefault(structure(margins), []).append((margins, weight / total))
        stacked = [
            jax.tree.map(lambda *leaves: xp.stack(leaves, len(shapes[0])), *alike)
            for alike in kinds.values()
        ]
        return cls(tuple(part for part, _ in stacked), tuple(weight for _, weight in stacked))

    @classmethod
    def along(cls, members: Predictive, axis: int) -> Predictive:
        """The equal mixture along one axis of a batch."""
        members = members._margins()
        xp, last, count = members._namespace(), members.ndim - 1, members.shape[axis]
        moved = jax.tree.map(lambda leaf: xp.moveaxis(leaf, axis % members.ndim, last), members)
        if count == 1:
            return moved[..., 0]
        dtype = floating(jax.tree.leaves(moved)[0]).dtype
        return cls((moved,), (xp.full(moved.shape, 1 / count, dtype),))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights[0].shape[:-1]

    def map_components(self, function: Callable[..., Predictive], *arrays: Array) -> Predictive:
        by_member = [array[..., None] for array in arrays]
        return self._with(part.map_components(function, *by_member) for part in self.parts)

    def spread_members(self, factor: Array) -> Predictive:
        if self.modes:
            return self
        factor, mean = factor[..., None], self._mean()[..., None]
        unit = np.ones((1,) * factor.ndim)
        return self._with(
            part.spread_members(factor)._affine((factor - 1) * (part._mean() - mean), unit)
            for part in self.parts
        )

    def _with(self, parts: Iterable[Predictive]) -> "Mixture":
        return dataclasses.replace(self, parts=tuple(parts))

    def _join(self, arrays: Iterable[Array]) -> Array:
        """An array [..., members] from one for each part."""
        arrays = list(arrays)
        return arrays[0] if len(arrays) == 1 else namespace(*arrays).concatenate(arrays, -1)

    def _average(self, arrays: Iterable[Array]) -> Array:
        return (self._join(self.weights) * self._join(arrays)).sum(-1)

    def _mean(self) -> Array:
        means = self._join(part._mean() for part in self.parts)
        # Relative to one member, so that a large offset does not magnify rounding in the weights.
        return means[..., 0] + self._average([means - means[..., :1]])

    def _moments(self) -> Moments:
        return self.total([part._moments() for part in self.parts])

    def _moments_after(self, function: Callable[[Array], Array]) -> Moments:
        return self.total([part._moments_after(function) for part in self.parts])

    def total(self, each: Sequence[Moments]) -> Moments:
        """The law of total variance, from the moments of each part's members."""
        means, aleatoric, epistemic = map(self._join, zip(*each, strict=True))
        offsets = means - means[..., :1]
        offset = self._average([offsets])
        between = (offsets - offset[..., None]) ** 2
        if self.modes:
            aleatoric = aleatoric + between
        else:
            epistemic = epistemic + between
        xp, present = namespace(means), self._join(self.weights) > 0
        variances = (self._average([xp.where(present, v, 0)]) for v in (aleatoric, epistemic))
        return Moments(means[..., 0] + offset, *variances)

    def _components(self) -> Components | None:
        flattened = []
        for part, weights in zip(self.parts, self.weights, strict=True):
            inner = part._components()
            if inner is None:
                return None
            inner = inner._replace(weights=weights[..., None] * inner.weights)
            shape = (*self.shape, inner.loc.shape[-2] * inner.loc.shape[-1])
            flattened.append(jax.tree.map(lambda field, shape=shape: field.reshape(shape), inner))
        if any(each.df is not None for each in flattened):
            xp = self._namespace()
            flattened = [
                each._replace(df=xp.full_like(each.loc, xp.inf)) if each.df is None else each
                for each in flattened
            ]
        return jax.tree.map(lambda *fields: self._join(fields), *flattened)

    def _log_prob(self, value: Array) -> Array:
        if flat := self._components():
            return flat.log_prob(value)
        logs = self._join(part._log_prob(value[..., None]) for part in self.parts)
        masses = self._join(part._is_mass(value[..., None]) for part in self.parts)
        # Beside a mass, a density counts for nothing.
        logs = namespace(logs).where(masses | ~masses.any(-1, keepdims=True), logs, -np.inf)
        return log_weighted_sum(self._join(self.weights), logs)

    def _is_mass(self, value: Array) -> Array:
        masses = self._join(part._is_mass(value[..., None]) for part in self.parts)
        return namespace(masses).any(masses, axis=-1)

    def _cdf(self, value: Array) -> Array:
        if flat := self._components():
            return flat.cdf(value)
        return self._average(part._cdf(value[..., None]) for part in self.parts).clip(0, 1)

    def _sf(self, value: Array) -> Array:
        if flat := self._components():
            return flat.sf(value)
        return self._average(part._sf(value[..., None]) for part in self.parts).clip(0, 1)

    def _quantile(self, level: Array) -> Array:
        if flat := self._components():
            return flat.quantile(level)
        xp, inside = self._namespace(level), (level > 0) & (level < 1)
        each = self._join(
            part._quantile(xp.broadcast_to(level[..., None], part.shape)) for part in self.parts
        )
        finite = xp.where(inside[..., None], each, 0)
        start = roots.Bracket(self._average([finite]), finite.min(-1), finite.max(-1))
        root = roots.solve(_cdf_and_density, self, xp.where(inside, level, 0.5), start)
        return xp.where(inside, root, xp.where(level > 0.5, each.max(-1), each.min(-1)))

    def _crps(self, value: Array) -> Array:
        flat = self._components()
        return flat.crps(value) if flat else super()._crps(value)

    def _sample(self, key: jax.Array) -> Array:
        if flat := self._components():
            return flat.sample(key, self.shape)
        choice_key, *keys = jax.random.split(key, 1 + len(self.parts))
        chosen = choose(choice_key, self._join(self.weights), self.shape)
        draws = self._join(part._sample(k) for part, k in zip(self.parts, keys, strict=True))
        return namespace(draws).take_along_axis(draws, chosen[..., None], -1)[..., 0]

    def _knots(self) -> Array:
        if flat := self._components():
            return flat.knots()
        each = [part._knots() for part in self.parts]
        knots = self._join(k.reshape(*self.shape, k.shape[-2] * k.shape[-1]) for k in each)
        return namespace(knots).sort(knots, axis=-1)

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        return self._with(part._affine(shift[..., None], factor[..., None]) for part in self.parts)


def member_loadings(prediction: Predictive) -> Array:
    """√weight × (mean − pooled mean) for each rival member, nested ones too, [*shape, members]."""
    mean = prediction._mean()
    xp, columns = namespace(mean), [0 * mean[..., None]]
    if isinstance(prediction, Mixture) and not prediction.modes:
        for part, weight in zip(prediction.parts, prediction.weights, strict=True):
            offsets = (part._mean() - mean[..., None])[..., None]
            own = xp.concatenate([offsets, member_loadings(part)[..., 1:]], -1)
            own = weight[..., None] ** 0.5 * own
            columns.append(own.reshape(*prediction.shape, own.shape[-2] * own.shape[-1]))
    return xp.concatenate(columns, -1)


def structure(prediction: Predictive) -> Hashable:
    """Equal for predictions whose fields can be stacked."""
    leaves, tree = jax.tree.flatten(prediction)
    return tree, tuple(leaf.shape[prediction.ndim :] for leaf in leaves)


def _cdf_and_density(mixture: Mixture, value: Array) -> tuple[Array, Array]:
    return mixture._cdf(value), namespace(value).exp(mixture._log_prob(value))
