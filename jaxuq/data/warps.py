"""Box-Cox warps that pull in a target's long tail, and the choice among them."""

import math
from collections.abc import Callable

import numpy as np

from jaxuq import special
from jaxuq.data.pilot import Pilot
from jaxuq.distributions import Table

_POWERS = (0.5, 0.25, 0.0)
_KNOTS = 200
_STRAIGHT_FROM = 1.5  # Times the farthest target, the warp goes on as a straight line.
_NEAREST = 1e-2  # Likewise towards a bound, from this share of the nearest target's distance.
_LEAST_ROWS = 30
_LEAST_SKEWNESS = 0.75  # A target with less is never warped from one side.
_LEAST_GAIN = 0.02  # Nats a row, which must also exceed two standard errors.
_ERROR_SLACK = 1.02  # The absolute error in the target's own units may grow by this factor.
_PILOT_DF = 8.0


def identity(y: np.ndarray) -> Table:
    """The warp that changes nothing."""
    margin = np.ptp(y) or 1.0
    knots = np.array([y.min() - margin, y.max() + margin])
    return Table(knots, knots.copy())


def candidates(y: np.ndarray, low: float, high: float) -> list[Table]:
    """The warps worth trying for targets [n] within (low, high); either may be infinite."""
    if len(y) < _LEAST_ROWS or not np.ptp(y):
        return []
    skewness = np.mean((y - y.mean()) ** 3) / y.std() ** 3
    sides = []
    if math.isfinite(low) and skewness > _LEAST_SKEWNESS:
        sides.append((low, math.inf))
    if math.isfinite(high) and skewness < -_LEAST_SKEWNESS:
        sides.append((-math.inf, high))
    if math.isfinite(high - low):
        sides.append((low, high))
    return [box_cox(y, *bounds, power) for bounds in sides for power in _POWERS]


def box_cox(y: np.ndarray, low: float, high: float, power: float) -> Table:
    """z = B(y − low) − B(high − y), over the finite bounds, with B(d) = (d^power − 1) / power."""
    sides = []
    for sign, bound in ((1, low), (-1, high)):
        if math.isfinite(bound):
            distances = sign * (y - bound)
            if distances.min() <= 0:  # Rows on the bound need room beyond it.
                bound -= sign * np.quantile(distances[distances > 0], 0.05)
            sides.append((sign, bound))
    grids = []
    for sign, bound in sides:
        distances = sign * (y - bound)
        farthest = _STRAIGHT_FROM * distances.max()
        if len(sides) == 2:
            farthest = (sides[1][1] - sides[0][1]) / 2.01
        nearest = max(_NEAREST * min(distances.min(), farthest), 1e-9 * max(farthest, abs(bound)))
        grids.append(bound + sign * np.geomspace(nearest, farthest, _KNOTS))
    knots, unit = np.unique(grids), np.ptp(y)
    boxcox = special.scipy_special().boxcox
    terms = [sign * boxcox(sign * (knots - bound) / unit, power) for sign, bound in sides]
    return Table(np.sum(terms, axis=0), knots)


def choose(warps: list[Table], y: np.ndarray, pilot: Callable[[], Pilot]) -> Table | None:
    """The warp under which a pilot best predicts its held-out rows, if one clearly beats none."""
    if not warps:
        return None

    def judge(warp: Table) -> tuple[np.ndarray, float]:
        z = np.asarray(warp.inverse(y))
        errors = pilot().errors(z)
        scale = np.abs(errors).mean() / 0.88 + 1e-300  # E|T| for the pilot's Student-t.
        density = special.log_density(errors / scale, _PILOT_DF) - np.log(scale)
        return np.asarray(density - warp.log_slope(z)), np.abs(warp.forward(z - errors) - y).mean()

    plain, plain_error = judge(identity(y))
    best, best_gain = None, _LEAST_GAIN
    for warp in warps:
        log_densities, error = judge(warp)
        gains = log_densities - plain
        is_clear = gains.mean() > max(best_gain, 2 * gains.std() / len(y) ** 0.5)
        if is_clear and error <= _ERROR_SLACK * plain_error:
            best, best_gain = warp, gains.mean()
    return best
