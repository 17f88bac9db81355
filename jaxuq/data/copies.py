"""Rows that are exact copies of each other, and remembering which rows trained a model."""

import dataclasses

import numpy as np

from jaxuq.registry import register

_BLOCK_CELLS = 1 << 20
_SAMPLED_ROWS = 20_000
_DEPENDENCE = 10  # Columns that go together repeat this many times as often as independent ones.
_MOST_AGREEMENT = 0.8  # Of the targets of rows with equal inputs; true copies always agree.
_KEPT_FINGERPRINTS = 8_192
_MOST_NATURAL_COPIES = 0.4  # More than this share of true copies is an accident of the export.
_SLACK = 0.1


def fingerprint(table: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row's inputs [n, ...] and targets [n, outputs]."""
    flat = table.reshape(len(table), int(np.prod(table.shape[1:])))
    width = flat.shape[1] + y.shape[1]
    salts = np.arange(1, width + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes, step = np.empty(len(y), np.uint64), max(1, _BLOCK_CELLS // width)
    for start in range(0, len(y), step):
        rows = slice(start, start + step)
        values = np.hstack([flat[rows], y[rows]], dtype=float) + 0.0  # −0 becomes 0.
        words = np.where(np.isnan(values), np.inf, values).view(np.uint64) + salts
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finaliser.
            words = (words ^ (words >> np.uint64(30))) * np.uint64(multiplier)
        hashes[rows] = (words ^ (words >> np.uint64(31))).sum(1)
    return hashes


def are_chance(table: np.ndarray, y: np.ndarray, first: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the columns have so few values that repeats are to be expected.

    `first` holds a row number for each distinct row, and `counts` how often it occurs.
    """
    rows = len(y)
    if len(first) <= 2 * rows**0.5 and len(first) < rows / 5:
        return True
    sample, observed = first[:_SAMPLED_ROWS], _pairs(counts)
    all_pairs = max(1.0, _pairs(np.array([len(sample)])))
    # Where equal inputs often come with another of the target's few values, inputs simply recur.
    by_chance = _tied_pairs(fingerprint(y[sample], y[sample, :0])) / all_pairs
    if observed / _tied_pairs(fingerprint(table, y[:, :0])) <= min(
        _MOST_AGREEMENT, _DEPENDENCE * by_chance
    ):
        return True
    expected = _DEPENDENCE * _pairs(np.array([rows])) * by_chance
    for column in table[sample].reshape(len(sample), -1).T:
        if (expected := expected * _tied_pairs(column) / all_pairs) < observed:
            return False
    return True


def agreement(table: np.ndarray, y: np.ndarray, counts: np.ndarray) -> float:
    """Among pairs of rows with equal inputs, the share with equal targets; by Laplace's rule."""
    return (_pairs(counts) + 1) / (_tied_pairs(fingerprint(table, y[:, :0])) + 2)


def _pairs(counts: np.ndarray) -> float:
    return float((counts * (counts - 1.0)).sum() / 2)


def _tied_pairs(values: np.ndarray) -> float:
    return _pairs(np.unique(values, return_counts=True)[1])


@register("jaxuq.Fingerprints")
@dataclasses.dataclass(frozen=True, eq=False)
class Fingerprints:
    """The smallest hashes of the training rows, which are a random sample of them.

    Attributes:
      hashes: sorted.
      complete: whether no row is left out.
      repeats: the share of fresh rows that may equal a training row by chance.
      agreement: where some rows, but not most, have true copies: see `agreement`. Otherwise 0.
    """

    hashes: np.ndarray
    complete: bool
    repeats: float
    agreement: float = 0.0

    @classmethod
    def of(
        cls, distinct: np.ndarray, counts: np.ndarray, agreement: float | None
    ) -> "Fingerprints":
        """From sorted distinct hashes and their counts; `agreement` is None for chance repeats."""
        repeats = float(counts[counts > 1].sum() / counts.sum())
        kept, complete = distinct[:_KEPT_FINGERPRINTS], len(distinct) <= _KEPT_FINGERPRINTS
        if agreement is not None and repeats > _MOST_NATURAL_COPIES:
            return cls(kept, complete, _MOST_NATURAL_COPIES)
        return cls(kept, complete, repeats, agreement or 0.0)

    def seen_share(self, table: np.ndarray, y: np.ndarray) -> float:
        """The share of these rows that trained the model; zero if chance allows as many."""
        hashes = fingerprint(table, y)
        known = np.isin(hashes if self.complete else hashes[hashes <= self.hashes[-1]], self.hashes)
        noise = 3 * (self.repeats * (1 - self.repeats) / max(1, len(known))) ** 0.5
        share = float(known.mean()) if known.any() else 0.0
        return share if share > self.repeats + noise + _SLACK else 0.0

    def check_new(self, table: np.ndarray, y: np.ndarray, harm: str = "a guarantee") -> None:
        """Raises a ValueError if more of these rows trained the model than chance allows."""
        if share := self.seen_share(table, y):
            raise ValueError(
                f"about {share:.0%} of these rows trained the model, so their errors are "
                f"too small for {harm}; use rows that it has not seen"
            )

    def with_rows(self, table: np.ndarray, y: np.ndarray) -> "Fingerprints":
        """The same, after further rows have trained the model."""
        new = fingerprint(table, y)
        distinct = np.union1d(self.hashes, new if self.complete else new[new <= self.hashes[-1]])
        complete = self.complete and len(distinct) <= _KEPT_FINGERPRINTS
        return dataclasses.replace(self, hashes=distinct[:_KEPT_FINGERPRINTS], complete=complete)
