"""Correcting the width and tails of predictions, from rows that training did not see."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, Numeric, as_rank, evenly_spaced, namespace
from jaxuq.distributions import Bernoulli, LocationScale, Predictive, as_predictive
from jaxuq.distributions.base import Values
from jaxuq.distributions.conformalized import Scores
from jaxuq.metrics import matching_target
from jaxuq.priors import Prior, maximize_posterior
from jaxuq.records import record, static

MOST_ROWS = 5_000  # More would hardly change four numbers.
_LARGEST_SHARE = 0.02
_FEW_ROWS = 10  # Fewer cannot show where 90% ends.
_LEAST_SCALE = 1e-7  # Of a standardised target; float32 networks cannot resolve less.
_COVERAGE_BAND = (0.885, 0.91)
_LEAST_STRETCH, _CLEARLY_TOO_WIDE = 0.1, 0.97
_STRETCH_ROUNDS = 3  # A mixture's intervals widen less than its components do.
_TAIL_UNIT = 0.1  # The search works best when its values are of one size.
_PRIORS = {
    "log_aleatoric": Prior(mean=0, std=1, low=-9, high=9, start=0),
    "log_epistemic": Prior(mean=0, std=0.5, low=-0.7, high=3, start=0),
    "log_floor": Prior(mean=-1, std=2, low=-6, high=3, start=-0.7),  # In typical errors.
    "tail": Prior(mean=0, std=2, low=0, high=10 / 3, start=0.5),
}
# The grid of `quick_score`: floors relative to the median variance, and widths to the median error.
_QUICK_FLOORS, _QUICK_WIDTHS, _QUICK_DF = (0.0, 0.3, 3.0), (1.1, 1.35, 1.7), 5.0


class HeldOut(NamedTuple):
    """Predictions and targets [n, outputs] of rows that a fit did not see, and weights [n]."""

    prediction: Predictive
    y: np.ndarray
    weight: np.ndarray

    def thinned(self, most: int = MOST_ROWS) -> "HeldOut":
        """Evenly spaced rows, with weights of mean one, of which no single one dominates."""
        rows = evenly_spaced(len(self.y), most)
        weight = self.weight[rows]
        weight = np.minimum(weight, weight.sum() * max(_LARGEST_SHARE, 3 / len(rows)))
        return HeldOut(self.prediction[rows], self.y[rows], weight / weight.mean())

    def outputs(self) -> list["HeldOut"]:
        """One for each output, with predictions and targets [n]."""
        columns = range(self.y.shape[1])
        return [HeldOut(self.prediction[:, i], self.y[:, i], self.weight) for i in columns]


@record("jaxuq.Calibration")
class Calibration:
    """A correction for each output. It leaves the mean where it was.

    Attributes:
      aleatoric: the factor on the noise within each mode; the modes stay where they are.
      epistemic: the factor on the epistemic standard deviation.
      floor: a noise scale added in quadrature, which gives noise to methods that have none.
      tail: added to each component's 1 / degrees of freedom.
      stretch: a last factor on every component's scale, which sets the coverage.
      contraction: a factor on the whole distribution, modes included, about its mean; or None.
      df_range: the degrees of freedom stay within it.
    """

    aleatoric: Numeric
    epistemic: Numeric
    floor: Numeric
    tail: Numeric
    stretch: Numeric = 1.0
    contraction: Numeric | None = None
    df_range: tuple[float, float] = static(default=(3.0, 1e6))

    def __call__(self, prediction: object) -> Predictive:
        """The corrected prediction, from anything that `as_predictive` takes."""
        raw = as_predictive(prediction)
        fields = (self.aleatoric, self.epistemic, self.floor, self.tail, self.stretch)
        spread = raw.spread_members(as_rank(self.epistemic, raw.ndim))
        corrected = spread.map_components(self._correct, *(as_rank(f, raw.ndim) for f in fields))
        if self.contraction is None:
            return corrected
        factor = as_rank(self.contraction, raw.ndim)
        return corrected.affine((1 - factor) * corrected.mean(), factor)

    def _correct(
        self,
        raw: Predictive,
        aleatoric: Array,
        epistemic: Array,
        floor: Array,
        tail: Array,
        stretch: Array,
    ) -> Predictive:
        if not isinstance(raw, LocationScale):  # Another family keeps its shape, and only widens.
            _, noise, latent = raw.moments()
            wanted = aleatoric**2 * noise + epistemic**2 * latent + floor**2
            return raw.stretch(stretch * (wanted / (noise + latent + 1e-30)) ** 0.5)
        xp, (fewest, most) = namespace(raw.loc, aleatoric), self.df_range
        latent = (epistemic * raw.scale) ** 2 * raw.epistemic_share
        squared = latent + (aleatoric * raw.scale) ** 2 * (1 - raw.epistemic_share) + floor**2
        inverse_df = tail + (xp.zeros_like(raw.loc) if raw.df is None else 1 / raw.df)
        df = 1 / xp.clip(inverse_df, 1 / most, 1 / fewest)
        return LocationScale(raw.loc, stretch * xp.sqrt(squared), df, latent / squared)


def calibrate(prediction: object, target: Values) -> Calibration:
    """A function that corrects the width and tails of further predictions, also under jit.

        p = calibrate(p_cal, y_cal)(p_new)

    Args:
      prediction: [n] or [n, outputs], for rows that the model has not seen: a `Predictive`, a
        distrax distribution, a pair `(mean, std)`, or means alone.
      target: their targets, of the same shape.
    """
    raw = on_host(as_predictive(prediction))
    y = np.asarray(matching_target(raw, target))
    if y.ndim not in (1, 2):
        raise ValueError(f"calibrate takes shapes [n] or [n, outputs]; got {y.shape}")
    if np.any(raw.is_mass(y)):
        raise ValueError("stretching would move counts and masses; use conformalize for those")
    if not np.isfinite(raw.moments()).all():
        raise ValueError("calibrate needs predictions with finite means and variances")
    raw, y = (raw[:, None], y[:, None]) if y.ndim == 1 else (raw, y)
    unit = np.where(np.ptp(y, axis=0) > 0, y.std(0), 1)
    fitted = fit(HeldOut(raw.affine(0, 1 / unit), y / unit, np.ones(len(y))))
    return dataclasses.replace(fitted, floor=fitted.floor * unit)


def on_host(prediction: Predictive) -> Predictive:
    """The same prediction, with NumPy fields in float64."""
    return jax.tree.map(lambda a: np.asarray(a, float if a.dtype.kind == "f" else None), prediction)


def fit(held_out: HeldOut) -> Calibration:
    """Maximises the likelihood under weak priors, then nudges 90% intervals to cover 90%."""
    outputs = [_fit_output(output) for output in held_out.thinned().outputs()]
    if any(output.contraction for output in outputs):
        outputs = [dataclasses.replace(o, contraction=o.contraction or 1.0) for o in outputs]
    return jax.tree.map(lambda *values: np.array(values, float), *outputs)


def from_few_rows(error: Numeric, rows: int) -> Calibration:
    """Noise of the size of the errors, with the 95% quantile of a t with rows − 1 degrees."""
    from scipy.special import stdtrit

    fewest, one = Calibration.df_range[0], 1 + 0 * error
    widening = stdtrit(max(rows - 1, 1), 0.95) / stdtrit(max(rows - 1, fewest), 0.95)
    return Calibration(0 * one, one, error, one / max(rows - 1, fewest), widening * one)


def quick_score(held_out: HeldOut) -> float:
    """A cheap stand-in for the quality after calibration, in nats; lower is better.

    It is the mean of two losses: the Student-t NLL of the errors at the best width on a grid,
    and the log of their mean size. Only means and variances enter, so that spikes at repeated
    targets cannot win.
    """
    raw, y, weight = held_out.thinned()
    if isinstance(raw, Bernoulli):  # It has no width to correct.
        return float(-np.mean(weight @ raw.log_prob(y)) / len(y))
    mean, aleatoric, epistemic = raw.moments()
    error, variance = y - mean, aleatoric + epistemic + _LEAST_SCALE**2
    losses = []
    for floor in _QUICK_FLOORS:
        relative = np.sqrt(variance / np.median(variance, axis=0) + floor)
        typical = np.median(np.abs(error) / relative, axis=0) + _LEAST_SCALE
        for width in _QUICK_WIDTHS:
            scale = width * typical * relative
            losses.append(weight @ (np.log(scale) - special.log_density(error / scale, _QUICK_DF)))
    size = np.log(weight @ np.abs(error) ** 1.5 / len(y) + _LEAST_SCALE**1.5) / 1.5
    return float(np.mean(np.min(losses, axis=0) / len(y) + size) / 2)


def _fit_output(held_out: HeldOut) -> Calibration:
    raw, y, weight = held_out
    error = np.abs(y - raw.mean())
    if len(y) < _FEW_ROWS:
        # Errors on so few rows may be small by luck, so the targets' own spread counts too.
        spread = y.var() * (len(y) + 1) / max(1, len(y) - 1) * min(1, 2 - 2 * len(y) / _FEW_ROWS)
        return from_few_rows(np.sqrt(max(np.mean(error**2), spread)) + _LEAST_SCALE, len(y))
    typical = max(float(np.median(error)), 0.05 * error.mean(), _LEAST_SCALE)
    components, priors = raw[:1]._components(), dict(_PRIORS)
    if components is None or components.df is None:
        # Few rows leave the width itself uncertain, which is what a Student-t expresses.
        priors["tail"] = priors["tail"]._replace(low=1 / max(len(y), 3) / _TAIL_UNIT)

    def decode(values: dict[str, float]) -> Calibration:
        return Calibration(
            aleatoric=np.exp(values["log_aleatoric"]),
            epistemic=np.exp(values["log_epistemic"]),
            floor=typical * np.exp(values["log_floor"]),
            tail=_TAIL_UNIT * values["tail"],
        )

    def log_likelihood(values: dict[str, float]) -> float:
        return float(weight @ decode(values)(raw).log_prob(y))

    best = likeliest = decode(maximize_posterior(log_likelihood, priors, len(y)))
    for _ in range(1 if isinstance(raw, LocationScale) else _STRETCH_ROUNDS):
        step = coverage_stretch(HeldOut(best(raw), y, weight))
        best = dataclasses.replace(best, stretch=max(float(best.stretch) * step, _LEAST_STRETCH))
        if step == 1:
            return best
    # Where the modes lie too far apart, no scale is small enough.
    if coverage_stretch(HeldOut(best(raw), y, weight)) >= _CLEARLY_TOO_WIDE:
        return best
    contraction = coverage_stretch(HeldOut(likeliest(raw), y, weight))
    return dataclasses.replace(likeliest, contraction=contraction)


def coverage_stretch(held_out: HeldOut) -> float:
    """The factor nearest to one that brings the coverage of 90% intervals into its band."""
    scores = Scores.measure(held_out.prediction, held_out.y).values[:, 0]
    order = np.argsort(scores)
    # The k-th of n scores covers k / (n + 1) of new rows.
    reached = np.cumsum(held_out.weight[order]) / (len(scores) + 1)
    low, high = np.interp(_COVERAGE_BAND, reached, scores[order])
    enough_rows = reached[-1] >= _COVERAGE_BAND[1]
    return float(np.clip(1, low, max(high, _LEAST_STRETCH) if enough_rows else np.inf))
