"""The data and settings that jaxuq and its peers both get in the speed comparison."""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

HIDDEN, EPOCHS, BATCH, RATE = (64, 64, 64, 64), 2_000, 256, 1e-4
MEMBERS, DROPOUT, PASSES, DROPOUT_ROWS = 10, 0.3, 30, 100_000


class Rows(NamedTuple):
    """Standardised inputs, and targets."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def uci(name: str) -> Rows:
    """The first standard split of a UCI set."""
    from jaxuq_experiments import uci_data

    x, y = uci_data.load(name, os.environ.get("JAXUQ_UCI_DIR"))
    return _standardized(x, y, *uci_data.splits(name, len(y))[0])


def _bundled(train: np.ndarray, test: np.ndarray) -> Rows:
    from jaxuq_experiments import data

    table = data.concrete().to_numpy(float)
    return _standardized(table[:, :-1], table[:, -1], train, test)


def _standardized(x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> Rows:
    x = (x - x[train].mean(0)) / x[train].std(0)
    return Rows(x[train], y[train], x[test], y[test])


def concrete() -> Rows:
    """The concrete study's split, with the strength over 100."""
    order = np.random.RandomState(42).permutation(1030)
    x, y, x_test, y_test = _bundled(order[309:], order[:309])
    return Rows(x, y / 100, x_test, y_test / 100)


def whole_concrete() -> tuple[np.ndarray, np.ndarray]:
    """All rows, with the target standardised too."""
    x, y, *_ = _bundled(np.arange(1030), np.arange(1))
    return x, (y - y.mean()) / y.std()


def smooth(rows: int) -> Rows:
    """Ten uniform inputs, and a smooth target between 0 and 1 with a little noise."""
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (rows + 200, 10))
    logit = np.tanh(x @ random.uniform(-0.8, 0.8, (10, 100))) @ random.uniform(-0.8, 0.8, 100)
    y = 1 / (1 + np.exp(-logit)) + random.normal(0, 0.01, len(x))
    return Rows(x[:rows], y[:rows], x[rows:], y[rows:])


def many_rows() -> np.ndarray:
    """Concrete's test rows, repeated."""
    return np.resize(concrete().x_test, (DROPOUT_ROWS, 8)).astype(np.float32)


def mse(mean: ArrayLike, rows: Rows) -> str:
    """The quality of a test prediction, as text."""
    return f"MSE {np.mean((np.ravel(mean) - rows.y_test) ** 2):.4f}"


def nll(mean: np.ndarray, std: np.ndarray, rows: Rows) -> str:
    """The quality of a Gaussian test prediction, as text."""
    z = (rows.y_test - mean) / std
    return f"NLL {np.mean(np.log(std) + z**2 / 2) + np.log(2 * np.pi) / 2:.2f}"


def training_flops(members: int) -> float:
    """Of the concrete recipe's matrix products: forward, and two backward."""
    widths = np.array([8, *HIDDEN, 2])
    return float(members * EPOCHS * 721 * (6 * widths[:-1] @ widths[1:] - 2 * 8 * HIDDEN[0]))
