"""Where a model's intervals fail: bias and coverage in slices of labelled rows."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxuq import formatting
from jaxuq.distributions import Predictive

_SLICES, _MOST_GROUPS, _LEAST_ROWS = 5, 12, 20
_CLEAR = 3.0  # Standard errors; many slices are looked at, so two would often be chance.
_LEAST_SHORTFALL, _LEAST_BIAS = 0.03, 0.1  # Of coverage; and in mean absolute errors.


@dataclasses.dataclass(frozen=True, eq=False)
class Errors:
    """One output's rows [n], as predicted by fits that did not see them."""

    y: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    weight: np.ndarray
    level: float

    @classmethod
    def of(
        cls, prediction: Predictive, y: np.ndarray, weight: np.ndarray, level: float
    ) -> "Errors":
        """From a prediction [n] and its targets."""
        lower, upper = map(np.asarray, prediction.interval(level))
        return cls(y, np.asarray(prediction.mean()), lower, upper, weight, level)

    def estimates(self, rows: np.ndarray | slice = slice(None)) -> dict[str, tuple[float, float]]:
        """Scores as in `metrics.summary`, each with its standard error."""
        y, error, shares = self.y[rows], (self.mean - self.y)[rows], self.weight[rows]
        lower, upper, shares = self.lower[rows], self.upper[rows], shares / shares.sum()
        by_row = {"rmse": error**2, "mae": np.abs(error), "bias": error, "width": upper - lower}
        by_row |= {"missed_below": y < lower, "missed_above": y > upper}
        by_row["coverage"] = (lower <= y) & (y <= upper)
        estimates = {name: mean_with_error(values, shares) for name, values in by_row.items()}
        mse, error_of_mse = estimates["rmse"]
        return estimates | {"rmse": (mse**0.5, error_of_mse / (2 * mse**0.5 + 1e-300))}

    def by_size(self) -> pd.DataFrame:
        """In fifths, from the lowest predictions up."""
        return self._in_order(self.mean, formatting.number)

    def over_time(self, times: pd.Series) -> pd.DataFrame:
        """In fifths, from the earliest rows on; times are dates or row numbers."""
        is_date = times.dtype.kind == "M"
        return self._in_order(times.to_numpy(), lambda t: str(t)[:10] if is_date else f"{t:,.0f}")

    def by_group(self, labels: pd.Series) -> pd.DataFrame:
        """For the largest groups, and all others together."""
        text = labels.astype(object).where(labels.notna(), "(missing)").astype(str)
        largest = text.value_counts().loc[lambda count: count >= _LEAST_ROWS].index[:_MOST_GROUPS]
        slices = {label: (text == label).to_numpy() for label in largest}
        return self._table(slices | {"(all others)": ~text.isin(largest).to_numpy()})

    def _in_order(self, values: np.ndarray, write: Callable[..., str]) -> pd.DataFrame:
        known = np.flatnonzero(~pd.isna(values))
        ordered = np.sort(values[known])
        count = int(np.clip(len(known) // _LEAST_ROWS, 1, _SLICES))
        edges = np.unique(ordered[len(known) * np.arange(1, count) // count])
        part, slices = np.searchsorted(edges, values[known], "right"), {}
        for own in (known[part == number] for number in np.unique(part)):
            slices[f"{write(values[own].min())} to {write(values[own].max())}"] = own
        return self._table(slices)

    def _table(self, slices: dict[str, np.ndarray]) -> pd.DataFrame:
        """A row for each slice, whose "verdict" is empty unless it clearly fails."""
        records = []
        for label, rows in slices.items():
            if count := len(self.y[rows]):
                scores = self.estimates(rows)
                (bias, bias_se), (coverage, coverage_se) = scores["bias"], scores["coverage"]
                chance = (self.level * (1 - self.level) / count) ** 0.5
                faults = []
                if self.level - coverage > max(_CLEAR * chance, _LEAST_SHORTFALL):
                    faults.append("intervals too narrow")
                if count >= _LEAST_ROWS and abs(bias) > max(
                    _CLEAR * bias_se, _LEAST_BIAS * scores["mae"][0]
                ):
                    faults.append(f"predictions too {'high' if bias > 0 else 'low'}")
                records.append(
                    (label, count, bias, bias_se, coverage, coverage_se, ", ".join(faults))
                )
        names = ["slice", "rows", "bias", "bias_se", "coverage", "coverage_se", "verdict"]
        return pd.DataFrame(records, columns=names)


def mean_with_error(values: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """A weighted mean and its standard error, for independent rows with shares that sum to one."""
    with np.errstate(invalid="ignore"):  # An interval may be infinite.
        mean = float(shares @ values)
        return mean, float(np.sqrt(shares**2 @ (values - mean) ** 2))
