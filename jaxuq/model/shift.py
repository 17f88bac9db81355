"""Whether new rows resemble the held-out ones, in the model's own eyes.

Each fold's fit ranks a new row among the rows that it did not see. Without a shift those ranks
are uniform (cross-conformal p-values), however well or badly the variances are scaled.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxuq.data.folds import Fold
from jaxuq.distributions import Predictive
from jaxuq.registry import register

ROW_ALARM = 0.02  # The share of familiar rows that may be flagged, over both row statistics.
BATCH_ALARM = 0.01
_MOST_ROWS = 2_000
_LEAST_AUROC = 0.6  # A smaller effect is no drift, however many rows prove it.
_LEAST_SHARE_RATIO = 1.5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Shift:
    """The result of `Model.check_shift`.

    Attributes:
      unfamiliar: [n]; true where the epistemic variance, or the distance outside the inputs'
        range, exceeds that of 99% of held-out rows, or a category is new.
      ranks: [n, 3]; the share of held-out rows below each row's epistemic variance, epistemic
        share and distance outside the range.
      epistemic_share: the median on the new rows.
      usual_share: the median on held-out rows.
      usual_rows: how many of those there were.
    """

    unfamiliar: np.ndarray
    ranks: np.ndarray
    epistemic_share: float
    usual_share: float
    usual_rows: int

    @property
    def drifted(self) -> bool:
        """Whether the batch as a whole differs from the held-out rows."""
        return bool(self.reasons)

    @property
    def reasons(self) -> list[str]:
        """Each sign of drift, in words."""
        from scipy import stats

        rows, level = len(self.unfamiliar), BATCH_ALARM / 4
        if not rows:
            return []
        # A mean rank is a Mann-Whitney statistic, and an AUROC.
        margin = np.sqrt((1 / rows + 1 / self.usual_rows) / 12) * stats.norm.isf(level / 2)
        variance, share, outside = (self.ranks.mean(0) - 0.5) / max(margin, _LEAST_AUROC - 0.5)
        ratio = (self.epistemic_share + 1e-12) / (self.usual_share + 1e-12)
        expected = 2 * _flagged_rank(self.usual_rows)
        flagged = int(self.unfamiliar.sum())
        chance = stats.betabinom.sf(
            flagged - 1, rows, expected, max(1, self.usual_rows + 1 - expected)
        )
        shares = f"from {self.usual_share:.0%} to {self.epistemic_share:.0%}"
        # Rows that the model trained on lower the share only by lowering the epistemic variance.
        moved = share > 1 or (share < -1 and variance > -1)
        signs = {
            "epistemic variance is higher than on held-out rows": variance > 1,
            f"the epistemic share moved {shares}": (
                moved and max(ratio, 1 / ratio) > _LEAST_SHARE_RATIO
            ),
            "inputs lie outside their range in training": outside > 1,
            f"{flagged / rows:.0%} of rows are unfamiliar": (
                chance < level and flagged > 2.5 * ROW_ALARM * rows
            ),
        }
        return [sign for sign, present in signs.items() if present]

    def __repr__(self) -> str:
        verdict = f"drifted: {'; '.join(self.reasons)}" if self.drifted else "no drift"
        return f"Shift({self.unfamiliar.sum():,} of {len(self.ranks):,} rows unfamiliar; {verdict})"


@register("jaxuq.ShiftReference")
@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """The range of the scaled inputs, and each fold's three statistics [rows, 3], each sorted."""

    low: np.ndarray
    high: np.ndarray
    folds: Sequence[np.ndarray]

    @classmethod
    def measure(
        cls, x: np.ndarray, folds: Sequence[Fold], held_out: Sequence[Predictive]
    ) -> "Reference":
        """From the dense training rows, the folds, and their held-out predictions."""
        x, statistics = x.reshape(len(x), -1), []
        for fold, prediction in zip(folds, held_out, strict=True):
            seen = np.ones((len(x), 1), bool)
            seen[fold.hidden] = False
            low, high = x.min(0, where=seen, initial=x.max()), x.max(0, where=seen, initial=x.min())
            some = slice(None, None, -(-len(fold.held) // _MOST_ROWS))
            outside = _outside(x[fold.held[some]], low, high)
            statistics.append(np.sort(_statistics(prediction[some], outside), 0))
        return cls(x.min(0).astype(float), x.max(0).astype(float), statistics)

    def from_rows(self, x: np.ndarray, prediction: Predictive) -> "Reference":
        """A reference made of other rows that the final fit did not see."""
        statistics = _statistics(prediction, _outside(x, self.low, self.high))
        return Reference(self.low, self.high, [np.sort(statistics, 0)])

    def rank(self, x: np.ndarray, predictions: Sequence[Predictive]) -> np.ndarray:
        """[n, 4]: ranks of the three statistics, then the epistemic share itself."""
        outside = _outside(x, self.low, self.high)
        new = [_statistics(prediction, outside) for prediction in predictions]
        below = np.zeros((len(x), 3))
        for usual, statistics in zip(self.folds, new * (len(self.folds) // len(new)), strict=True):
            for column in range(3):
                for side in ("left", "right"):
                    below[:, column] += (
                        usual[:, column].searchsorted(statistics[:, column], side) / 2
                    )
        return np.c_[below / sum(map(len, self.folds)), np.mean(new, axis=0)[:, 1]]

    def judge(self, ranked: np.ndarray, unseen: np.ndarray) -> Shift:
        """The verdict on the output of `rank`, and on rows with new categories."""
        usual = np.concatenate(self.folds)
        above = (1 - ranked[:, [0, 2]]) * len(usual)
        unfamiliar = (above < _flagged_rank(len(usual)) - 0.75).any(1) | unseen
        share = float(np.median(ranked[:, 3])) if len(ranked) else np.nan
        return Shift(unfamiliar, ranked[:, :3], share, float(np.median(usual[:, 1])), len(usual))


def _flagged_rank(rows: int) -> int:
    """How near the top a row must rank, counting itself; with few rows, only the very top."""
    return max(1, int(ROW_ALARM / 2 * (rows + 1)))


def _statistics(prediction: Predictive, outside: np.ndarray) -> np.ndarray:
    _, aleatoric, epistemic = (m.sum(tuple(range(1, m.ndim))) for m in prediction.moments())
    return np.c_[epistemic, epistemic / (aleatoric + epistemic + 1e-300), outside]


def _outside(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far each row's farthest input lies outside its range, in units of that range."""
    if np.prod(x.shape[1:]) != len(low):  # Rows of another length have no range to compare with.
        return np.zeros(len(x))
    x = x.reshape(len(x), len(low))
    return (np.maximum(low - x, x - high) / np.where(high > low, high - low, 1)).max(1).clip(0)
