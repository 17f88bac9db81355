"""Target encoding, which tells apart more labels than indicator columns could."""

import numpy as np

from jaxuq.arrays import Array, evenly_spaced, namespace
from jaxuq.data.features import FREQUENT_SHARE
from jaxuq.records import record, static

_REGRESSION_ROWS, _REGRESSION_INPUTS = 20_000, 500


@record("jaxuq.LabelEffects")
class LabelEffects:
    """Numbers that stand for one category's labels.

    Attributes:
      table: [labels + 1, targets + 1]: each label's mean residuals, shrunk by empirical Bayes, and
        the share that was shrunk away. The last row is for a label that training never saw.
      category: its column among the codes.
    """

    table: Array
    category: int = static()

    @classmethod
    def fit(
        cls, codes: np.ndarray, category: int, residuals: np.ndarray, parts: np.ndarray, refit: bool
    ) -> tuple["LabelEffects", np.ndarray]:
        """The effects, and the rows' own values, in which no row's target has a say.

        Args:
          codes: [n, categories].
          category: which of them.
          residuals: [n, targets], with NaN for a missing one.
          parts: for each row a number; a row's values come from the other parts. The rows of part
            −1 are held out, and have a say in no other row's.
          refit: whether they still count for new rows.
        """
        own, labels = codes[:, category], codes[:, category].max() + 1

        def table(rows: np.ndarray) -> np.ndarray:
            return _shrunk_means(own[rows & (own >= 0)], residuals[rows & (own >= 0)], labels)

        visible = table(parts >= 0)
        values = visible[own]
        # A label with an indicator keeps one value: the difference would give its part's mean away.
        is_rare = np.bincount(own + 1)[own + 1] < FREQUENT_SHARE * len(own)
        for part in np.unique(parts[parts >= 0]):
            rows = (parts == part) & is_rare
            values[rows] = table((parts >= 0) & (parts != part))[own[rows]]
        centre, scale = values.mean(0), np.where(values.std(0) > 0, values.std(0), 1)
        scale[-1] = 1  # The share is near zero for all when labels are frequent; it stays small.
        final = table(np.ones(len(own), bool)) if refit else visible
        return cls((final - centre) / scale, category), (values - centre) / scale

    def __call__(self, codes: Array) -> Array:
        """[n, targets + 1]."""
        own, last = codes[:, self.category], self.table.shape[0] - 1
        xp = namespace(codes, self.table)
        return xp.asarray(self.table)[xp.where((own < 0) | (own > last), last, own)]


def residuals_of(guide: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Targets [n, k] less a linear fit to the numbers, which would only blur the labels' means."""
    if not 0 < numbers.shape[1] <= _REGRESSION_INPUTS:
        return guide
    rows = evenly_spaced(len(guide), _REGRESSION_ROWS)
    centre = numbers[rows].mean(0)
    design = numbers[rows] - centre
    ridge = np.diag(design.var(0) + 1e-12)
    slopes = np.linalg.solve(design.T @ design + ridge, design.T @ np.nan_to_num(guide[rows]))
    return guide - (numbers @ slopes - centre @ slopes)


def _shrunk_means(codes: np.ndarray, residuals: np.ndarray, labels: int) -> np.ndarray:
    """Under a normal prior whose variance comes from a one-way analysis of variance."""
    columns, shrinkages = [], []
    for column in residuals.T:
        own, values = codes[~np.isnan(column)], column[~np.isnan(column)]
        values = values - values.sum() / max(1, len(values))
        counts, sums = (np.bincount(own, w, labels + 1) for w in (None, values))
        seen, between = (counts > 0).sum(), (sums**2 / np.maximum(counts, 1)).sum()
        within = (values @ values - between) / max(1, len(values) - seen) + 1e-12
        prior = max((between - seen * within) / max(1, len(values)), 1e-3 * within)
        columns.append(sums / (counts + within / prior))
        shrinkages.append(within / (within + counts * prior))
    return np.column_stack([*columns, np.mean(shrinkages, 0)])
