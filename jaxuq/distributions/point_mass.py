"""One value with a probability of its own, such as an exact zero."""

import jax

from jaxuq.arrays import Array, namespace
from jaxuq.distributions import draws
from jaxuq.distributions.base import Moments
from jaxuq.distributions.bounded import safe_log
from jaxuq.distributions.wrapper import Wrapper
from jaxuq.records import record


@record("jaxuq.PointMass")
class PointMass(Wrapper):
    """`value` with `probability`, and otherwise a draw from `base`; both are [*shape].

    Which of the two happens counts as noise.
    """

    value: Array
    probability: Array

    def _moments(self) -> Moments:
        mean, aleatoric, epistemic = self.base._moments()
        p, distance = self.probability, mean - self.value
        noise = (1 - p) * (aleatoric + p * (epistemic + distance**2))
        return Moments(self.value + (1 - p) * distance, noise, (1 - p) ** 2 * epistemic)

    def _is_mass(self, value: Array) -> Array:
        return ((value == self.value) & (self.probability > 0)) | self.base._is_mass(value)

    def _log_prob(self, value: Array) -> Array:
        xp, p = self._namespace(value), self.probability
        rest = safe_log(1 - p) + self.base._log_prob(value)
        shared = xp.exp(xp.where(self.base._is_mass(value), rest, -xp.inf))
        return xp.where((value == self.value) & (p > 0), safe_log(p + shared), rest)

    def _cdf(self, value: Array) -> Array:
        own = self._namespace(value).where(value >= self.value, self.probability, 0)
        return own + (1 - self.probability) * self.base._cdf(value)

    def _sf(self, value: Array) -> Array:
        own = self._namespace(value).where(value < self.value, self.probability, 0)
        return own + (1 - self.probability) * self.base._sf(value)

    def _quantile(self, level: Array) -> Array:
        xp, p = self._namespace(level), self.probability
        rest = xp.maximum(1 - p, 1e-30)
        below = (1 - p) * self.base._cdf(self.value)
        is_under, is_over = level < below, level > below + p
        inner = xp.clip(xp.where(is_over, 1 - (1 - level) / rest, level / rest), 0, 1)
        other = self.base._quantile(xp.where(is_under | is_over, inner, 0.5))
        over = xp.where(is_over, xp.maximum(other, self.value), self.value)
        return xp.where(is_under, xp.minimum(other, self.value), over)

    def _sample(self, key: jax.Array) -> Array:
        choice_key, base_key = jax.random.split(key)
        xp = self._namespace(key)
        chosen = draws.uniform(xp, choice_key, self.shape) < self.probability
        return xp.where(chosen, self.value, self.base._sample(base_key))

    def _knots(self) -> Array:
        knots = self.base._knots()
        xp = namespace(knots)
        return xp.sort(xp.concatenate([knots, self.value[..., None]], -1), axis=-1)
