"""Which values a target can take."""

import dataclasses
import math
from typing import Literal, TypeAlias

import numpy as np

from jaxuq.registry import register

SupportName: TypeAlias = Literal["real", "positive", "count"] | tuple[float, float] | None

_LEAST_ROWS = 10  # Fewer say nothing about what is possible.
_LEAST_ROWS_FOR_SHAPE = 30  # For more than the sign.
_MOST_LISTED = 20  # Distinct values of an ordered target.
_ROWS_PER_VALUE = 5
_LEAST_STEPS, _PRESENT_SHARE = 5, 0.7  # Of an even scale, for its values to be recognised.
_LARGEST_COUNT = 1_000  # Of the median. Larger whole numbers, such as prices, act as continuous.
_CLOSED_END_SHARE = 0.01  # A largest value that is this common is the end of its scale.
_PILE_ROWS, _PILE_SHARE, _PILE_RATIO = 5, 0.01, 3  # The ratio is to the ties of a usual value.
_NEAR_HUNDRED = 0.02  # The share of rows above 95 that marks a percentage.
_APART_SHARE = 0.03
_DOMINANT_SHARE = 0.4  # An end of a discrete scale that is this common gets a model of its own.


@register("jaxuq.Support")
@dataclasses.dataclass(frozen=True, repr=False)
class Support:
    """The possible values of one output.

    Attributes:
      low: the least, or −inf.
      high: the greatest, or inf.
      whole: whether they are whole numbers.
      values: all of them, if they are few and not simply whole numbers.
      masses: values on which many rows pile up.
    """

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False
    values: tuple[float, ...] = ()
    masses: tuple[float, ...] = ()

    @property
    def is_discrete(self) -> bool:
        """Whether every value has a probability of its own."""
        return self.whole or bool(self.values)

    def holds(self, y: np.ndarray) -> np.ndarray:
        """Which targets are possible; a missing one is."""
        if self.values:
            return np.isclose(y[:, None], self.values, rtol=1e-6, atol=0).any(1) | np.isnan(y)
        return ~((y < self.low) | (y > self.high) | (self.whole & (np.abs(y - y.round()) > 0)))

    def __repr__(self) -> str:
        noun = "whole numbers" if self.whole else "numbers"
        if self.values:
            text = f"one of {', '.join(f'{value:g}' for value in self.values)}"
        elif math.isfinite(self.low) and math.isfinite(self.high):
            text = f"{noun} from {self.low:g} to {self.high:g}"
        elif self.low == 0:
            text = "counts" if self.whole else "positive numbers"
        elif math.isfinite(self.low):
            text = f"{noun} of at least {self.low:g}"
        else:
            text = (
                f"{noun} of at most {self.high:g}" if math.isfinite(self.high) else "real numbers"
            )
        piles = " and ".join(f"{value:g}" for value in self.masses)
        return f"{text}, with a mass at {piles}" if piles else text


def resolve(y: np.ndarray, given: SupportName, name: str) -> Support:
    """The support of one output's known targets [n]: as given, or else inferred."""
    if given is None:
        return _with_masses(_infer(y), y, may_bound=True)
    if isinstance(given, str):
        named = {"real": Support(), "positive": Support(0.0), "count": Support(0.0, whole=True)}
        if given not in named:
            raise ValueError(
                f"unknown support {given!r}; choose from real, positive, count, or (low, high)"
            )
        support = named[given]
    else:
        bounds = np.asarray(given, float)
        if bounds.shape != (2,) or not bounds[0] < bounds[1]:
            raise ValueError(f"support must be a name or (low, high), low first; got {given!r}")
        support = Support(*bounds.tolist())
    if not (possible := support.holds(y)).all():
        raise ValueError(f"{name} holds {y[~possible][0]:g}, but its support is {support}")
    return support if given == "real" else _with_masses(support, y, may_bound=False)


def _infer(y: np.ndarray) -> Support:
    distinct, counts = np.unique(y, return_counts=True)
    low, high = float(distinct[0]), float(distinct[-1])
    if len(y) < _LEAST_ROWS or len(distinct) == 1:
        return Support()
    if len(y) < _LEAST_ROWS_FOR_SHAPE:
        return Support(0.0) if low >= 0 else Support()
    whole = bool((distinct == distinct.round()).all())
    is_few = len(distinct) <= min(_MOST_LISTED, len(y) / _ROWS_PER_VALUE)
    is_closed = counts[[0, -1]] >= [3, max(3, _CLOSED_END_SHARE * len(y))]
    # Whole numbers that are absent between common ones are not on the scale.
    share_present = len(distinct) / (high - low + 1)
    if whole and is_few and share_present >= (1 if counts.min() >= _LEAST_ROWS else _PRESENT_SHARE):
        # Counts from zero that thin out may go on, though their largest value is not yet rare.
        thins_out = low == 0 and len(distinct) > 2 and counts[-1] < min(counts[-2] / 2, len(y) / 20)
        if is_closed[1] and not thins_out:
            return Support(low if is_closed[0] or low in (0, 1) else low - 1, high, whole=True)
    elif is_few and counts.min() >= 3:  # A value seen once suggests that others are unseen.
        return Support(low, high, values=tuple(distinct.tolist()))
    elif is_few and not whole and (steps := _even_steps(distinct, is_closed)):
        return Support(steps[0], steps[-1], values=steps)
    if low < 0:
        return Support(low - len(distinct), whole=True) if whole and is_few else Support()
    is_percentage = high <= 100 and np.mean(y > 95) >= _NEAR_HUNDRED
    whole &= bool(np.median(y[y > 0]) < _LARGEST_COUNT)
    return Support(0.0, 100.0 if is_percentage else 1.0 if high <= 1 else math.inf, whole)


def _even_steps(distinct: np.ndarray, is_closed: np.ndarray) -> tuple[float, ...]:
    """The scale of values that lie in even steps, such as tenths; it goes on past a rare end."""
    step = np.diff(distinct).min()
    places = (distinct - distinct[0]) / step
    is_even = np.allclose(places, places.round(), atol=1e-3, rtol=0)
    if not is_even or len(distinct) < max(_LEAST_STEPS, _PRESENT_SHARE * (places[-1] + 1)):
        return ()
    below, above = np.where(is_closed, 0, len(distinct))
    values = (distinct[0] + step * np.arange(-below, places[-1].round() + above + 1)).round(12)
    values[below + places.round().astype(int)] = distinct
    least, most = 0 if distinct[0] >= 0 else -math.inf, 1 if distinct[-1] <= 1 else math.inf
    return tuple(values[(least <= values) & (values <= most)].tolist())


def _with_masses(support: Support, y: np.ndarray, may_bound: bool) -> Support:
    """Adds piles at zero and at the ends; with `may_bound`, a pile at an end becomes the bound."""
    distinct, counts = np.unique(y, return_counts=True)
    if len(distinct) == 1 or len(y) < _LEAST_ROWS:
        return support
    count_of = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    low, high = float(distinct[0]), float(distinct[-1])
    candidates = {0.0, support.low, support.high} | ({low, high} if may_bound else set())
    others = counts[~np.isin(distinct, list(candidates))]
    usual_ties = (others @ others) / max(1, others.sum())
    least = max(_PILE_ROWS, _PILE_SHARE * len(y), _PILE_RATIO * usual_ties)
    piles = [value for value in sorted(candidates) if count_of.get(value, 0) >= least]
    if support.is_discrete:
        if may_bound and high in piles:
            support = dataclasses.replace(support, high=high)
        ends = [end for end in (support.low, support.high) if count_of.get(end, 0) > 0]
        commonest = sorted(ends, key=count_of.__getitem__)[-1:]

        def is_apart(end: float) -> bool:
            """Whether it is far more common than the value next to it."""
            neighbour = counts[1] if end == low else counts[-2]
            return count_of[end] >= max(_PILE_RATIO * neighbour, _PILE_ROWS, _APART_SHARE * len(y))

        piles = [
            end
            for end in ends
            if (end in commonest and count_of[end] >= _DOMINANT_SHARE * len(y)) or is_apart(end)
        ]
    elif may_bound:
        support = dataclasses.replace(
            support,
            low=low if low in piles else support.low,
            high=high if high in piles else support.high,
        )
    return dataclasses.replace(support, masses=tuple(piles))
