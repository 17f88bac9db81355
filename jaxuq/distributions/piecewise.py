"""Different kinds of distribution for different rows or outputs."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import jax
import numpy as np

from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.mixture import structure
from jaxuq.records import record

T = TypeVar("T")


@record("jaxuq.Piecewise")
class Piecewise(Predictive):
    """Each element follows one of several distributions.

    Attributes:
      choices: distributions, all of the full shape.
      chosen: for each element, the number of its own.
    """

    choices: tuple[Predictive, ...]
    chosen: Array

    @classmethod
    def join(cls, parts: Sequence[Predictive], axis: int) -> Predictive:
        """Concatenates; parts of one kind are simply joined field by field."""
        xp, axis = namespace(*jax.tree.leaves(parts)), axis % parts[0].ndim
        others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
        if len(others) > 1:
            raise ValueError(f"cannot join the shapes {[part.shape for part in parts]}")
        kinds: dict[Hashable, list[int]] = {}
        for number, part in enumerate(parts):
            if part.shape[axis] != 0:
                kinds.setdefault(structure(part), []).append(number)
        joined = [
            jax.tree.map(lambda *leaves: xp.concatenate(leaves, axis), *(parts[n] for n in numbers))
            for numbers in kinds.values()
        ]
        if len(joined) <= 1:
            return joined[0] if joined else parts[0]
        owner = np.repeat(np.arange(len(parts)), [part.shape[axis] for part in parts])
        shape = (*parts[0].shape[:axis], len(owner), *parts[0].shape[axis + 1 :])
        choices, chosen = [], np.zeros(len(owner), np.int32)
        for number, (numbers, whole) in enumerate(zip(kinds.values(), joined, strict=True)):
            own = np.isin(owner, numbers)
            chosen[own] = number
            # Elsewhere a choice repeats a neighbour, which keeps its fields valid.
            if whole.shape[axis] > 1:
                whole = whole[*[slice(None)] * axis, np.maximum(own.cumsum() - 1, 0)]
            choices.append(whole._broadcast_to(shape))
        along = chosen.reshape(-1, *[1] * (len(shape) - axis - 1))
        return cls(tuple(choices), xp.broadcast_to(along, shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.chosen.shape

    def map_components(self, function: Callable[..., Predictive], *arrays: Array) -> Predictive:
        return self._with(lambda choice: choice.map_components(function, *arrays))

    def spread_members(self, factor: Array) -> Predictive:
        return self._with(lambda choice: choice.spread_members(factor))

    def _with(self, change: Callable[[Predictive], Predictive]) -> Predictive:
        return dataclasses.replace(self, choices=tuple(map(change, self.choices)))

    def _select(self, function: Callable[..., T], *values: Array) -> T:
        """`function(choice, *values)`, from each element's own choice."""
        xp = self._namespace(*values)
        if xp is not np or any(value.shape != self.shape for value in values):
            results = [function(choice, *values) for choice in self.choices]
            result = results[0]
            for number, other in enumerate(results[1:], start=1):
                pick = functools.partial(xp.where, self.chosen == number)
                result = jax.tree.map(pick, other, result)
            return result
        masks = [np.asarray(self.chosen == number) for number in range(len(self.choices))]
        results = [
            function(choice[mask], *(value[mask] for value in values))
            for choice, mask in zip(self.choices, masks, strict=True)
        ]

        def scatter(*pieces: np.ndarray) -> np.ndarray:
            whole = np.empty(self.shape, pieces[0].dtype)
            for mask, piece in zip(masks, pieces, strict=True):
                whole[mask] = piece
            return whole

        return jax.tree.map(scatter, *results)

    def _mean(self) -> Array:
        return self._select(lambda choice: choice._mean())

    def _moments(self) -> Moments:
        return self._select(lambda choice: choice._moments())

    def _log_prob(self, value: Array) -> Array:
        return self._select(lambda choice, y: choice._log_prob(y), value)

    def _is_mass(self, value: Array) -> Array:
        return self._select(lambda choice, y: choice._is_mass(y), value)

    def _cdf(self, value: Array) -> Array:
        return self._select(lambda choice, y: choice._cdf(y), value)

    def _sf(self, value: Array) -> Array:
        return self._select(lambda choice, y: choice._sf(y), value)

    def _quantile(self, level: Array) -> Array:
        return self._select(lambda choice, y: choice._quantile(y), level)

    def _crps(self, value: Array) -> Array:
        return self._select(lambda choice, y: choice._crps(y), value)

    def _interval(self, coverage: float) -> tuple[Array, Array]:
        return self._select(lambda choice: choice._interval(coverage))

    def _sample(self, key: jax.Array) -> Array:
        keys = iter(jax.random.split(key, len(self.choices)))
        return self._select(lambda choice: choice._sample(next(keys)))

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        return self._with(lambda choice: choice._affine(shift, factor))
