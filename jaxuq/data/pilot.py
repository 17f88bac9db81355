"""A quick regression on a sample, whose held-out errors settle choices before the real fit."""

import numpy as np

from jaxuq.special import scipy_special

MOST_ROWS = 600
_PENALTIES = np.logspace(-7, 2, 19)


class Pilot:
    """Kernel ridge regression, with a linear and with a smooth kernel, for inputs [n, d]."""

    def __init__(self, x: np.ndarray) -> None:
        varying = x[:, np.ptp(x, axis=0) > 0]
        plain = (varying - varying.mean(0)) / varying.std(0)
        scores = _normal_scores(varying)
        both, inputs = np.c_[plain, scores], max(1, varying.shape[1])
        linear, products = 10 + both @ both.T / inputs, scores @ scores.T / inputs
        squared = np.diag(products)[:, None] + np.diag(products) - 2 * products
        smooth = np.exp(-squared / 2) + np.exp(-2 * squared) / 4
        self._spectra = [np.linalg.eigh(kernel) for kernel in (linear, linear + smooth)]

    def errors(self, y: np.ndarray) -> np.ndarray:
        """Each row's leave-one-out error [n], with the best kernel and penalty."""
        candidates = []
        for eigenvalues, basis in self._spectra:
            inverse = 1 / (np.maximum(eigenvalues, 0)[:, None] + _PENALTIES)
            projected = basis.T @ (y - y.mean())
            candidates.append(basis @ (inverse * projected[:, None]) / (basis**2 @ inverse))
        errors = np.hstack(candidates)
        return errors[:, (errors**2).sum(0).argmin()]


def _normal_scores(x: np.ndarray) -> np.ndarray:
    """Each column's ranks, as quantiles of a normal distribution; ties share their middle."""
    levels = np.empty(x.shape)
    for number, (column, ordered) in enumerate(zip(x.T, np.sort(x, 0).T, strict=True)):
        ranks = ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right")
        levels[:, number] = ranks / (2 * len(x))
    return scipy_special().ndtri(levels)
