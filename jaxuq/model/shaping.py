"""From a prediction on the scale that the method saw to one of the target's own values."""

import dataclasses
import math

import numpy as np

from jaxuq import calibration, marginal, skew
from jaxuq.arrays import Numeric
from jaxuq.calibration import HeldOut
from jaxuq.data import warps
from jaxuq.data.outputs import OutputPlan, grid_of
from jaxuq.data.support import Support
from jaxuq.distributions import Bounded, Predictive, Rounded, Table, Transformed
from jaxuq.records import record, static
from jaxuq.skew import Skew

_LEAST_ROWS = 30
_MARGINAL_ROWS, _SEARCH_ROWS = 10_000, 1_500
_LEAST_BIAS = 0.01  # Of the total; and it must exceed two standard errors.
_LOG_STRETCH_BOUNDS = (-1.5, 0.5)


@record("jaxuq.Shaping")
class Shaping:
    """One output's steps, in order.

    Attributes:
      skew: for lopsided errors, or None.
      stretch: a factor on the scales, or None.
      warp: to the target's scale, or None.
      support: the values to round or clip to.
    """

    skew: Skew | None = None
    stretch: Numeric | None = None
    warp: Table | None = static(default=None)
    support: Support = static(default=Support())

    @classmethod
    def fit(cls, plan: OutputPlan, latent: HeldOut | None, y: np.ndarray) -> "Shaping":
        """From calibrated held-out predictions [n] on the method's scale, and the true targets."""
        shaping = cls(warp=plan.warp, support=plan.rest)
        if latent is None or len(y) < _LEAST_ROWS:
            return shaping
        shaping = dataclasses.replace(shaping, skew=skew.fit(latent))
        held_out = HeldOut(shaping._widen(latent.prediction), y, latent.weight)
        if plan.rest.is_discrete:
            stretch = shaping._likeliest_stretch(held_out.thinned(_SEARCH_ROWS))
            stretched = held_out._replace(prediction=held_out.prediction.stretch(stretch))
            warp = shaping._matched(stretched.thinned(_MARGINAL_ROWS)).warp
            return dataclasses.replace(shaping, stretch=stretch, warp=warp)
        if plan.warp or plan.support.masses or shaping._is_biased(held_out.thinned()):
            shaping = shaping._matched(held_out.thinned(_MARGINAL_ROWS))
        if shaping.skew or shaping.warp:
            z = np.asarray(shaping.warp.inverse(y)) if shaping.warp else y
            stretch = calibration.coverage_stretch(held_out._replace(y=z).thinned())
            shaping = dataclasses.replace(shaping, stretch=None if stretch == 1 else stretch)
        return shaping

    @property
    def changes_nothing(self) -> bool:
        """Whether the method's prediction is already the target's."""
        return not (self.skew or self.warp) and self.stretch is None and self.support == Support()

    def __call__(self, latent: Predictive) -> Predictive:
        """The prediction of the target."""
        return self._to_target(self._widen(latent))

    def _widen(self, latent: Predictive) -> Predictive:
        latent = self.skew(latent) if self.skew else latent
        return latent if self.stretch is None else latent.stretch(self.stretch)

    def _to_target(self, latent: Predictive) -> Predictive:
        prediction, support = Transformed(latent, self.warp) if self.warp else latent, self.support
        if grid := grid_of(support):
            return Rounded(prediction, grid)
        if math.isfinite(support.low) or math.isfinite(support.high):
            masses = tuple(v for v in support.masses if v in (support.low, support.high))
            return Bounded(prediction, support.low, support.high, masses)
        return prediction

    def _matched(self, held_out: HeldOut) -> "Shaping":
        warp, support = self.warp or warps.identity(held_out.y), self.support
        open_above = support.high == math.inf
        return dataclasses.replace(
            self, warp=marginal.fit(held_out, warp, grid_of(support), open_above)
        )

    def _likeliest_stretch(self, held_out: HeldOut) -> float:
        """Spreading discrete values over their cells added noise, which this takes out again."""
        from scipy import optimize

        def loss(log_stretch: float) -> float:
            latent = held_out.prediction.stretch(np.exp(log_stretch))
            matched = self._matched(held_out._replace(prediction=latent))
            return -float(held_out.weight @ matched._to_target(latent).log_prob(held_out.y))

        options = {"xatol": 0.05}
        best = optimize.minimize_scalar(loss, bounds=_LOG_STRETCH_BOUNDS, options=options)
        return float(np.exp(best.x))

    def _is_biased(self, held_out: HeldOut) -> bool:
        """Whether the total of a target that is never negative is clearly off."""
        latent, y, weight = held_out
        if self.support.low < 0:
            return False
        errors = weight * (self._to_target(latent).mean() - y)
        margin = max(_LEAST_BIAS * np.mean(weight * y), 2 * errors.std() / len(y) ** 0.5)
        return bool(abs(errors.mean()) > margin)
