"""Gaussians and Student-ts, and the distribution functions that their mixtures share."""

import dataclasses

import jax
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, Numeric, as_rank, floating, namespace
from jaxuq.distributions.base import Moments, Predictive, Values
from jaxuq.distributions.components import Components
from jaxuq.records import record

# The trapezoid rule in t, where z = sinh t: fine near the centre, and far into a heavy tail.
_NODE_ANGLES = np.linspace(-6, 6, 49)
_FAR_BOUND = 1e3  # Scales; past it, rounding in the cdf would outweigh what a bound does.


@record("jaxuq.LocationScale")
class LocationScale(Predictive):
    """loc + scale × a standard Gaussian or Student-t. All fields have one shape.

    Attributes:
      loc: the centre.
      scale: at least zero; zero is a point mass.
      df: degrees of freedom above 1; None or infinite for a Gaussian.
      epistemic_share: the part of the variance that is epistemic.
    """

    loc: Array
    scale: Array
    df: Array | None
    epistemic_share: Array

    @classmethod
    def checked(
        cls, loc: Values, scale: Values, df: Values | None, epistemic_share: Values
    ) -> "LocationScale":
        """Broadcasts scalars, and refuses unequal shapes and impossible values."""
        given = {"loc": loc, "scale": scale, "df": df, "epistemic_share": epistemic_share}
        xp = namespace(*given.values())
        arrays = {name: floating(value) for name, value in given.items() if value is not None}
        shapes = {name: array.shape for name, array in arrays.items() if array.ndim}
        shape = max(shapes.values(), key=len, default=())
        # One value for each output is safe too; [n] beside [n, 1] would pair every two rows.
        per_output = shape[-1:] if len(shape) > 1 else None
        if any(
            own != shape and (own != per_output or name == "loc") for name, own in shapes.items()
        ):
            raise ValueError(f"a distribution's parameters must have one shape; got {shapes}")
        _refuse("a scale or std must not be negative", arrays["scale"] < 0)
        _refuse("df must be above 1", df is not None and floating(df) <= 1)
        share = arrays["epistemic_share"]
        _refuse("epistemic_share must lie in [0, 1]", (share < 0) | (share > 1))
        dtype = arrays["loc"].dtype if isinstance(loc, jax.Array) else None
        fields = {name: xp.broadcast_to(xp.asarray(a, dtype), shape) for name, a in arrays.items()}
        return cls(fields["loc"], fields["scale"], fields.get("df"), fields["epistemic_share"])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.loc.shape

    def with_variances(self, aleatoric: Numeric, epistemic: Numeric) -> "LocationScale":
        """Adds to the two parts of the variance."""
        xp, squared = namespace(self.loc, aleatoric, epistemic), self.scale**2
        ratio = self._variance_ratio()
        total = squared + (aleatoric + epistemic) / ratio
        share = (self.epistemic_share * squared + epistemic / ratio) / xp.where(total > 0, total, 1)
        # The root has no derivative at zero.
        scale = xp.where(total > 0, xp.sqrt(xp.where(total > 0, total, 1)), 0)
        return dataclasses.replace(self, scale=scale, epistemic_share=share)

    def clipped_moments(self, low: float, high: float) -> Moments:
        """The moments once values are clipped to [low, high], in closed form; df must exceed 2."""
        xp, scale = namespace(self.loc), self._components().scale[..., 0]
        first, second = 0 * self.loc, self._variance_ratio()
        for sign, bound in ((1, low), (-1, high)):
            if np.isfinite(bound):
                z = xp.clip(sign * (bound - self.loc) / scale, -_FAR_BOUND, _FAR_BOUND)
                gains = special.lower_tail_gain(z, self.df)
                first, second = first + sign * gains[0], second + gains[1]
        variance = self.scale**2 * xp.maximum(second - first**2, 0)
        mean = xp.clip(self.loc + self.scale * first, low, high)
        return Moments(mean, (1 - self.epistemic_share) * variance, self.epistemic_share * variance)

    def _variance_ratio(self) -> Numeric:
        """The variance over the squared scale: df / (df − 2)."""
        if self.df is None:
            return 1.0
        xp, df = namespace(self.df), special.finite_df(self.df)
        return xp.where(df > 2, df / xp.where(df > 2, df - 2, 1), xp.inf)

    def _mean(self) -> Array:
        return self.loc + 0  # A copy, which the caller may change.

    def _moments(self) -> Moments:
        xp, ratio = namespace(self.loc), self._variance_ratio()

        def part(share: Array) -> Array:
            endless = xp.isinf(ratio)
            finite = share * self.scale**2 * xp.where(endless, 1, ratio)
            return xp.where(endless & (share > 0), xp.inf, finite)

        return Moments(self._mean(), part(1 - self.epistemic_share), part(self.epistemic_share))

    def _components(self) -> Components:
        xp = namespace(self.loc)
        # A point mass acts as the narrowest component whose standardised values do not overflow.
        scale = xp.maximum(self.scale, float(xp.finfo(self.scale.dtype).tiny) ** 0.4)
        fields = Components(xp.ones_like(self.loc), self.loc, scale, self.df)
        return jax.tree.map(lambda field: xp.asarray(field)[..., None], fields)

    def _log_prob(self, value: Array) -> Array:
        return self._components().log_prob(value)

    def _cdf(self, value: Array) -> Array:
        step = (value >= self.loc).astype(self.loc.dtype)
        return namespace(self.loc).where(self.scale == 0, step, self._components().cdf(value))

    def _sf(self, value: Array) -> Array:
        step = (value < self.loc).astype(self.loc.dtype)
        return namespace(self.loc).where(self.scale == 0, step, self._components().sf(value))

    def _quantile(self, level: Array) -> Array:
        quantile = self._components().quantile(level)
        return namespace(self.loc).where(self.scale == 0, self.loc, quantile)

    def _crps(self, value: Array) -> Array:
        return self._components().crps(value)

    def _sample(self, key: jax.Array) -> Array:
        return self._components().sample(key, self.shape)

    def _knots(self) -> Array:
        return self._components().knots()

    def _nodes(self) -> tuple[Array, Array]:
        xp, angles = namespace(self.loc), as_rank(_NODE_ANGLES, self.ndim + 1)
        z = xp.asarray(np.sinh(angles), self.loc.dtype)
        df = None if self.df is None else self.df[..., None]
        weights = xp.exp(special.log_density(z, df)) * xp.sqrt(1 + z * z)
        # A node without weight stays at the centre, where no transform overflows.
        points = self.loc[..., None] + self.scale[..., None] * xp.where(weights > 1e-30, z, 0)
        return points, weights / weights.sum(-1, keepdims=True)

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        return dataclasses.replace(self, loc=shift + factor * self.loc, scale=factor * self.scale)

    def _stretch(self, factor: Array) -> Predictive:
        return dataclasses.replace(self, scale=factor * self.scale)


def add_variance(
    prediction: Predictive, *, aleatoric: Numeric = 0.0, epistemic: Numeric = 0.0
) -> Predictive:
    """Widens each innermost distribution until its variance has grown by these amounts."""

    def widen(inner: Predictive, aleatoric: Array, epistemic: Array) -> Predictive:
        if isinstance(inner, LocationScale):
            return inner.with_variances(aleatoric, epistemic)
        return inner._stretch((1 + (aleatoric + epistemic) / inner.variance()) ** 0.5)

    amounts = (as_rank(amount, prediction.ndim) for amount in (aleatoric, epistemic))
    return prediction.map_components(widen, *amounts)


def latent_gaussian(mean: Array, latent_variance: Array, noise_variance: Numeric) -> Predictive:
    """N(mean, latent + noise) [n, outputs], in which the latent variance is the epistemic part."""
    total = latent_variance + as_rank(noise_variance, mean.ndim) + 1e-30
    return Predictive.normal(mean, total**0.5, epistemic_share=latent_variance / total)


def _refuse(message: str, wrong: Array | bool) -> None:
    if not isinstance(wrong, jax.core.Tracer) and np.any(wrong):
        raise ValueError(message)
