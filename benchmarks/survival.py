"""Censored targets on lifelines' own tables, beside its parametric models.

python -m benchmarks.survival
"""

import warnings

import lifelines
import numpy as np
import pandas as pd
from lifelines import datasets

import jaxuq

_TABLES = {"gbsg2": ("time", "cens"), "rossi": ("week", "arrest")}
_PEERS = ("WeibullAFTFitter", "LogNormalAFTFitter", "LogLogisticAFTFitter")
_FOLDS, _LEVELS = 3, np.linspace(0.001, 0.999, 60)


def run() -> None:
    """Prints the held-out scores, with each table's folds joined."""
    warnings.simplefilter("ignore", jaxuq.DataWarning)
    for name, (time, event) in _TABLES.items():
        frame = pd.get_dummies(getattr(datasets, f"load_{name}")(), drop_first=True, dtype=float)
        x, lower = frame.drop(columns=[time, event]), frame[time].to_numpy(float)
        upper = np.where(frame[event] == 1, lower, np.inf)
        fold, results = np.random.default_rng(0).permutation(len(frame)) % _FOLDS, []
        for test in (fold == number for number in range(_FOLDS)):
            model = jaxuq.fit(x[~test], jaxuq.Censored(lower[~test], upper[~test]))
            predictions = {"jaxuq": model.predict(x[test])}
            for peer in _PEERS:
                fitted = getattr(lifelines, peer)().fit(frame[~test], time, event)
                values = [fitted.predict_percentile(x[test], p=1 - level) for level in _LEVELS]
                predictions[peer] = jaxuq.Predictive.from_quantiles(np.array(values), list(_LEVELS))
            truth = jaxuq.Censored(lower[test], upper[test])
            results += [
                {"model": m} | jaxuq.metrics.summary(p, truth) for m, p in predictions.items()
            ]
        means = pd.DataFrame(results).groupby("model")[["nll", "concordance", "censored"]].mean()
        print(f"{name}\n{means.to_string(float_format='{:.4g}'.format)}", flush=True)


if __name__ == "__main__":
    run()
