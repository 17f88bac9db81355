"""Scaling numeric inputs, in float64, so that no odd value or long tail erases a column."""

from collections.abc import Sequence

import numpy as np

from jaxuq.arrays import Array, as_rank, evenly_spaced, floating, namespace
from jaxuq.data import outliers
from jaxuq.records import record, static

_SAMPLED_ROWS, _LEAST_ROWS = 5_000, 20
_SUSPECT_REACH = 3  # In ranges of the central 90%; a column with no value beyond is not examined.
_UNUSUAL_CODE_ROWS, _UNUSUAL_CODE_REACH = 10, 100  # For a code that is not like −999.
_HEAVY_TAIL = 2.0  # The standard deviation over what the quartiles imply for a normal.
_LEAST_DISTINCT = 10
_JOINT_INPUTS = 500  # With more, each column is judged alone.
_SIGNIFICANT = 4.0  # A squared t statistic.


@record("jaxuq.InputScaling")
class InputScaling:
    """Standardises each entry of the last axis, and fills missing values with the mean.

    Attributes:
      mean: of the training rows, after the steps below.
      std: likewise, or None to leave inputs as they are. It is infinite for a constant input,
        which then has no effect.
      codes: values that stand for a missing one, [2, inputs] with NaN for none; or None.
      origin: with `unit`, the input becomes asinh((x − origin) / unit); NaN elsewhere; or None.
      unit: see `origin`.
      limit: in standard deviations; farther inputs would only overflow float32.
    """

    mean: Array
    std: Array | None
    codes: Array | None = None
    origin: Array | None = None
    unit: Array | None = None
    limit: float = static(default=1e6)

    @classmethod
    def plain(cls, x: np.ndarray, standardize: bool = True) -> "InputScaling":
        """By the mean and standard deviation of rows [n, ...], in which NaN is missing."""
        values = x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])
        missing = np.isnan(values)
        count = np.maximum(1, len(values) - missing.sum(0))
        with np.errstate(over="ignore", invalid="ignore"):
            mean = values.sum(0, where=~missing, dtype=float) / count
            centred = values - mean
            centred[missing] = 0
            std = np.sqrt(np.einsum("ij,ij->j", centred, centred) / count)
        if not np.isfinite(std).all():
            raise ValueError(f"input {np.argmin(np.isfinite(std))} holds values too large to scale")
        span = np.fmax.reduce(values, 0).astype(float) - np.fmin.reduce(values, 0)
        std[~(span > 1e-15 * np.abs(mean)) | (std == 0)] = np.inf
        return cls(mean, std if standardize else None)

    @classmethod
    def robust(
        cls, x: np.ndarray, guide: np.ndarray, names: Sequence[str], notes: list[str]
    ) -> tuple["InputScaling", np.ndarray]:
        """The scaling of a table [n, inputs], and the table with its gross values replaced.

        `guide` [n, k] holds standardised targets, which decide whether a long tail is pulled in.
        """
        if len(x) < _LEAST_ROWS or not x.shape[1]:
            return cls.plain(x), x
        x, codes = _repaired(x, names, notes)
        rows = evenly_spaced(len(x), _SAMPLED_ROWS)
        origin, unit = _log_like(cls(np.zeros(()), None, codes)._prepare(x[rows]), guide[rows])
        prepared = cls(np.zeros(()), None, codes, origin, unit)._prepare(x)
        moments = cls.plain(np.asarray(prepared))
        return cls(moments.mean, moments.std, codes, origin, unit), x

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The scaled rows, and which of their values were missing."""
        xp, x = namespace(x, self.mean), self._prepare(x)
        missing, mean = xp.isnan(x), as_rank(self.mean, x.ndim)
        if self.std is None:  # Integers, such as token numbers, stay integers.
            return (x if x.dtype.kind == "i" else xp.where(missing, mean, x)), missing
        std = as_rank(self.std, x.ndim)
        if xp is not np:
            filled = xp.where(missing, mean, floating(x))
            return ((filled - mean) / std).clip(-self.limit, self.limit), missing
        scaled = np.subtract(x, mean)  # Then in place, to hold a large table only twice.
        scaled /= std
        scaled[missing] = 0
        return scaled.clip(-self.limit, self.limit, out=scaled), missing

    def moved_constants(self, x: np.ndarray) -> np.ndarray:
        """Which values differ from the one that their input always had in training."""
        is_constant = False if self.std is None else np.isinf(self.std)
        return is_constant & (np.abs(x - self.mean) > 1e-6 * np.abs(self.mean))

    def _prepare(self, x: Array) -> Array:
        xp = namespace(x, self.mean)
        if self.codes is not None:
            x = floating(x)
            codes = xp.asarray(self.codes, x.dtype)
            x = xp.where((x == codes[:1]) | (x == codes[1:]), xp.nan, x)
        if self.origin is not None and self.unit is not None:
            x, kept = floating(x), xp.isnan(self.origin)[None]
            shifted = xp.nan_to_num(x) - xp.nan_to_num(self.origin)[None]
            x = xp.where(kept | xp.isnan(x), x, xp.arcsinh(shifted / self.unit[None]))
        return x


def _repaired(
    x: np.ndarray, names: Sequence[str], notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The table with gross values set to the median, and the codes for missing values."""
    low, median, high = _quantiles(x[evenly_spaced(len(x), _SAMPLED_ROWS)], [0.05, 0.5, 0.95])
    ends = np.array([np.fmin.reduce(x, 0), np.fmax.reduce(x, 0)], float)
    suspect = (np.abs(ends - median) > _SUSPECT_REACH * (high - low)).any(0)
    suspect |= np.vectorize(outliers.is_customary_code)(ends).any(0)
    repaired, codes = x, np.full(ends.shape, np.nan)
    for number in np.flatnonzero(suspect).tolist():
        column = x[:, number].astype(float)
        for slot, code in enumerate(outliers.codes(column)):
            count, others = (column == code).sum(), column[column != code]
            reach = abs(code - np.nanmedian(others)) / np.nanstd(others)
            is_clear = count >= _UNUSUAL_CODE_ROWS and reach > _UNUSUAL_CODE_REACH
            if outliers.is_customary_code(code) or is_clear:
                notes.append(f"read {code:g} as missing in {count:,} rows of {names[number]}")
                codes[slot, number], column[column == code] = code, np.nan
        if (gross := outliers.gross(column)).any():
            notes.append(
                f"replaced {column[gross][0]:g} in {gross.sum():,} row(s) of {names[number]} by "
                "the median, since it lies far beyond all others"
            )
            repaired = x.astype(float) if repaired is x else repaired
            repaired[gross, number] = np.nanmedian(column)
    return repaired, None if np.isnan(codes).all() else codes


def _log_like(x: Array, guide: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The origin and unit of an asinh for each heavy-tailed column, unless it acts linearly."""
    x = np.asarray(x, float)
    plain = InputScaling.plain(x)
    assert plain.std is not None
    first, third = _quantiles(x, [0.25, 0.75])
    origin, unit, curves = np.full(x.shape[1], np.nan), np.ones(x.shape[1]), {}
    heavy = np.isfinite(plain.std) & (plain.std > _HEAVY_TAIL * (third - first) / 1.349)
    for number in np.flatnonzero(heavy).tolist():
        known = x[~np.isnan(x[:, number]), number]
        distinct = np.unique(known)
        if len(distinct) < _LEAST_DISTINCT:
            continue
        options = []
        for start, level in ((distinct[0], 0.05), (distinct[-1], 0.05), (np.median(known), 0.5)):
            size = np.quantile(np.abs(known - start)[known != start], level)
            options.append((_non_normality(np.arcsinh((known - start) / size)), start, size))
        non_normality, start, size = min(options)
        if non_normality < _non_normality(known) / 4:
            origin[number], unit[number] = start, size
            curves[number] = np.arcsinh((x[:, number] - start) / size)
    if curves:
        numbers, curved = list(curves), np.column_stack(list(curves.values()))
        forms = np.asarray(plain(x)[0]), np.asarray(InputScaling.plain(curved)(curved)[0])
        origin[np.array(numbers)[_acts_linearly(forms[0], forms[1], numbers, guide)]] = np.nan
    return (None, None) if np.isnan(origin).all() else (origin, unit)


def _non_normality(values: np.ndarray) -> float:
    """Jarque and Bera's skewness² + excess kurtosis² / 4."""
    z = (values - values.mean()) / values.std()
    return float(np.mean(z**3) ** 2 + (np.mean(z**4) - 3) ** 2 / 4)


def _acts_linearly(
    straight: np.ndarray, curved: np.ndarray, numbers: list[int], guide: np.ndarray
) -> np.ndarray:
    """For each curved column, whether a regression on both forms clearly needs the straight one."""
    y = np.nan_to_num(guide)
    if straight.shape[1] + len(numbers) > min(_JOINT_INPUTS, len(y) / 3):
        own, other = (
            ((part.T @ y) ** 2).sum(1) / len(y) for part in (straight[:, numbers], curved)
        )
    else:
        design = np.c_[straight, curved]
        covariance = np.linalg.inv(design.T @ design + 1e-6 * len(y) * np.eye(design.shape[1]))
        slopes = covariance @ design.T @ y
        noise = ((y - design @ slopes) ** 2).mean(0) + 1e-12
        squared_t = (slopes**2 / noise).sum(1) / np.diag(covariance)
        own, other = squared_t[numbers], squared_t[straight.shape[1] :]
    return own > other + _SIGNIFICANT


def _quantiles(x: np.ndarray, levels: list[float]) -> np.ndarray:
    """Of each column's known values, [levels, columns]; far quicker than `np.nanquantile`."""
    last = np.maximum((~np.isnan(x)).sum(0) - 1, 0)
    ranks = (np.array(levels)[:, None] * last).round().astype(int)
    return np.take_along_axis(np.sort(x, 0), ranks, 0).astype(float)
