"""The default: varied networks, Gaussian processes and a linear model, stacked."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxuq import calibration, kernels, metrics
from jaxuq.errors import check_positive
from jaxuq.execution import devices
from jaxuq.methods._stacking import Stack
from jaxuq.methods.base import Fit, Method, Task, flat, without_outliers
from jaxuq.methods.linear import Linear
from jaxuq.methods.neural import Neural
from jaxuq.methods.student_t import StudentT
from jaxuq.networks import MLP
from jaxuq.predictive import Predictive
from jaxuq.training import Training

_FEW_ROWS = 2_000
_PERIODIC_INPUTS = 150
_LINEAR_INPUTS = 3_000
# With few rows, the simplest methods' held-out scores are the least flattered by tuning.
_FAVOUR = {"linear": 1.5}
_LEAST_SHARE = 0.02
_RACE_FROM_STEP = 300
_RACE_MARGIN = 0.05
_MIDPOINTS = 256
_NEIGHBOUR_ROWS = 10_000


class Parts(NamedTuple):
    """The methods that earned a place, and how they are pooled.

    `narrowing` [outputs] is the factor on the scales once all folds' networks are pooled.
    """

    methods: list[Method]
    states: list[Any]
    calibrations: list[calibration.Calibration]
    stack: Stack
    narrowing: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Auto(Method):
    """Fits several methods, calibrates each on held-out rows, and weighs them by those rows.

    The networks are cross-fitted: each leaves out one fold, and all of them predict.

    Attributes:
      effort: about the factor on the training time; more buys longer and more networks.
      precision: of the networks' training, as in `Training`.
    """

    effort: float = 1.0
    precision: str = "float32"

    def __post_init__(self) -> None:
        check_positive("effort", self.effort)
        Training(precision=self.precision)

    def candidates(self, rows: int, inputs: int) -> dict[str, Method]:
        """The methods to try on a table of this size."""
        from jaxuq.methods.gp import GP

        steps = math.ceil(Training.usual_steps(rows) * self.effort**0.5)

        def network(periodic: float, decay: float, activation: Any, **head: Any) -> Method:
            periodic *= inputs <= _PERIODIC_INPUTS
            module = MLP(activation=activation, periodic=periodic, soft_clip=3.0)
            recipe = Training(weight_decay=decay, max_steps=steps, precision=self.precision)
            return StudentT(network=module, training=recipe, **head)

        # On few rows a bounded activation generalises better than decay alone.
        smooth = (0.1, jax.nn.tanh) if rows < _FEW_ROWS else (0.15, jax.nn.silu)
        found = {
            "smooth network": network(0.0, *smooth, beta=0.25),
            "periodic network": network(0.3, 0.03, jax.nn.silu, beta=0.0),
            "mixture network": network(1.2, 0.05, jax.nn.silu, components=3, beta=0.25),
        }
        if rows <= _FEW_ROWS * self.effort**0.25:
            for name, shape in (("smooth gp", kernels.Matern52), ("rough gp", kernels.Matern12)):
                found[name] = GP(kernels.Constant() * shape(per_input=inputs < rows), pooling=1.0)
        if inputs <= _LINEAR_INPUTS:
            found["linear"] = Linear()
        return found

    def fold_count(self, rows: int, calibrate: bool) -> int:
        usual = 10 if rows < _FEW_ROWS else 4 if rows < 200_000 else 2
        return int(np.clip(round(max(usual * self.effort**0.5, 3_000 / rows)), 2, 10))

    def fit(self, task: Task) -> Fit:
        methods = self.candidates(len(task.y), task.x[0].size)
        if not task.folds:  # One row.
            found = Linear().fit(task)
            return dataclasses.replace(found, state=_alone(found.state, task.y.shape[1]))
        fits = self._fit_parts(methods, task)
        y, weight = task.y[task.held], task.weight[task.held]
        corrections, held_out = [], []
        for found in fits.values():
            joined = Predictive.concatenate(found.held_out)
            corrections.append(calibration.fit(joined, y, weight))
            sample, sample_y, sample_weight = calibration.thinned(joined, y, weight)
            held_out.append(corrections[-1].apply(sample))
        favour = np.array([_FAVOUR.get(name, 0.0) for name in fits])
        stack = Stack.fit(held_out, sample_y, sample_weight, favour)
        kept = np.flatnonzero(stack.shares().max(1) >= _LEAST_SHARE)
        names = [list(fits)[i] for i in kept]
        parts = Parts(
            [methods[name] for name in names],
            [fits[name].state for name in names],
            [corrections[i] for i in kept],
            stack.keep(kept),
            np.ones(y.shape[1]),
        )
        by_fold = zip(*(fits[name].held_out for name in names), strict=True)
        pooled = [_pool(parts, raw) for raw in by_fold]
        parts = parts._replace(narrowing=self._narrowing(parts, task))
        errors = [metrics.rmse(part, sample_y) for part in held_out]
        details = {
            "weights": dict(zip(names, parts.stack.shares().mean(1).tolist(), strict=True)),
            "steps": {n: fits[n].details["steps"] for n in names if "steps" in fits[n].details},
            "part_scores": {
                name: {"relative_rmse": error, "relative_nll": metrics.nll(part, sample_y)}
                for name, part, error in zip(fits, held_out, errors, strict=True)
            },
        }
        leader = max(names, key=lambda name: bool(fits[name].history) * details["weights"][name])
        return Fit(parts, pooled, fits[leader].history, details)

    def predict(self, state: Parts, x: Any) -> Predictive:
        pooled = _pool(state, [m.predict(s, x) for m, s in zip(*state[:2], strict=True)])
        return pooled.replace(scale=pooled.scale * state.narrowing[:, None])

    def predict_folds(self, state: Parts, x: np.ndarray) -> list[Predictive]:
        each = [method.predict_folds(own, x) for method, own in zip(*state[:2], strict=True)]
        folds = range(max(map(len, each)))
        return [_pool(state, [raw[fold % len(raw)] for raw in each]) for fold in folds]

    def _narrowing(self, parts: Parts, task: Task) -> np.ndarray:
        """Corrects a calibration made on single folds for the pool of all of them.

        The folds' scatter is then counted twice, in each component and between them, while the
        pooled mean is freer of it. And scores on few rows flatter whatever was chosen by them.
        """
        folds = self.predict_folds(parts, _midpoints(task))
        scatter = np.var([p.mean() for p in folds], 0) / np.mean([p.variance() for p in folds], 0)
        share = np.minimum(scatter * len(folds) / max(1, len(folds) - 1), 1).mean(0)
        return np.maximum(1 - 3 * share, 0.6) * min(1 + 6 / len(task.held), 1.2)

    def _fit_parts(self, methods: dict[str, Method], task: Task) -> dict[str, Fit]:
        """Networks train a cycle at a time, and those too far behind to catch up stop early."""
        # With one fold of the latest rows, the final networks must be new ones that see them.
        members = max(2 * task.time_ordered, round(self.effort**0.5 * (len(task.y) < _FEW_ROWS)), 1)

        shared = devices.padded(task.x, len(task.x))  # One copy for all networks.

        def stages(name: str) -> Iterator[Fit]:
            own = task.replace(
                seed=(*task.seed, list(methods).index(name)),
                refit=task.time_ordered,
                folder=task.folder and task.folder / name.replace(" ", "-"),
            )
            if isinstance(method := methods[name], Neural):
                yield from (fits[0] for fits in method.cycles([own.replace(x=shared)], members))
            else:
                yield method.fit(own.replace(y=without_outliers(task.y, 4)))

        racing = {name: stages(name) for name in methods}
        fits: dict[str, Fit] = {}
        scores: dict[str, float] = {}
        while racing:
            latest = devices.concurrently(lambda stage: next(stage, None), racing.values())
            fresh = {name: fit for name, fit in zip(racing, latest, strict=True) if fit}
            fits |= fresh
            before = scores
            scores = {name: fit.score for name, fit in fits.items() if fit.score is not None}
            racing = {
                name: racing[name]
                for name, fit in fresh.items()
                if name not in before
                or fit.details["steps"] < _RACE_FROM_STEP
                or scores[name] - (before[name] - scores[name]) / 2
                < min(scores.values()) + _RACE_MARGIN
            }
        return fits


def _pool(parts: Parts, raw: Any) -> Predictive:
    return parts.stack.apply([c.apply(p) for c, p in zip(parts.calibrations, raw, strict=True)])


def _alone(state: Any, outputs: int) -> Parts:
    zero, one = np.zeros(outputs), np.ones(outputs)
    stack = Stack(zero[None], zero[None], zero, one, one)
    return Parts([Linear()], [state], [calibration.Calibration(one, one, one, zero)], stack, one)


def _midpoints(task: Task) -> np.ndarray:
    """Rows that no network has seen: halfway between some rows and their nearest neighbours."""
    pool = task.x[np.random.default_rng(task.seed).permutation(len(task.y))[:_NEIGHBOUR_ROWS]]
    rows = flat(pool)
    distances = (rows**2).sum(1) - 2 * rows[:_MIDPOINTS] @ rows.T
    distances[distances <= distances.min(1, keepdims=True) + 1e-9] = np.inf
    return (pool[:_MIDPOINTS] + pool[distances.argmin(1)]) / 2
