"""Several methods, calibrated and pooled on held-out rows."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxuq import calibration, methods, metrics
from jaxuq.arrays import Array, flat_rows
from jaxuq.calibration import Calibration
from jaxuq.data.features import Features
from jaxuq.data.target import without_outliers
from jaxuq.distributions import Predictive
from jaxuq.errors import check_choice, check_count
from jaxuq.execution import devices
from jaxuq.methods.base import Details, Fit, Fitted, Method, Task, pooled_loadings
from jaxuq.methods.pooling import Pooling
from jaxuq.records import record, static
from jaxuq.registry import register

Part: TypeAlias = Method[Any]  # Each has a state of its own type.

# Each part's own calibration; weights by row, with the pool's spread and width; see `_narrowing`.
CORRECTIONS = ("parts", "pooling", "narrowing")
_LEAST_SHARE = 0.02  # A part with less weight is dropped.
_OUTLIER_REACH = 4  # For least-squares parts, in ranges of the central 90% of targets.
_RACE_FROM_STEP = 300
_RACE_MARGIN = 0.05  # Nats by which a part may trail, even if it gains half as much again.
_MIDPOINTS, _NEIGHBOUR_ROWS = 256, 10_000
_NARROWING_PER_SCATTER, _NARROWEST = 3, 0.6
_SELECTION_ROWS, _WIDEST = 6, 1.2  # Choosing on n rows is optimistic by a factor of 1 + 6/n.


@record("jaxuq.methods.Pool")
class Pool:
    """The state of a stack: the parts that earned a place, and how they are pooled.

    Attributes:
      parts: each with what it learned.
      calibrations: for each part, or None.
      pooling: their weights.
      narrowing: the factor on the scales once all folds' fits are pooled, [outputs].
      names: of the parts.
    """

    parts: tuple[Fitted[Any], ...]
    calibrations: tuple[Calibration | None, ...]
    pooling: Pooling
    narrowing: Array
    names: tuple[str, ...] = static()

    def combine(self, raw: Sequence[Predictive]) -> Predictive:
        """Calibrates and pools one raw prediction from each part."""
        pairs = zip(self.calibrations, raw, strict=True)
        return self.pooling([correct(p) if correct else p for correct, p in pairs])

    def predict_folds(self, features: Features) -> list[Predictive]:
        """The pool of each fold's fits."""
        by_part = [part.predict_folds(features) for part in self.parts]
        folds = range(max(map(len, by_part)))
        return [self.combine([raw[fold % len(raw)] for raw in by_part]) for fold in folds]


@dataclasses.dataclass(frozen=True, repr=False)
class PoolMethod(Method[Pool]):
    """A method whose state is a `Pool`."""

    @property
    def widens_outside(self) -> bool:
        return True

    def encode(self, features: Features) -> Features:
        return features  # Each part picks its own encoding.

    def train(self, task: Task) -> Pool:
        return self.cross_fit(task).final_state()

    def cross_fit(self, task: Task) -> Fit[Pool]:
        raise NotImplementedError

    def predict(self, state: Pool, x: Features) -> Predictive:
        return state.combine([part.predict(x) for part in state.parts]).stretch(state.narrowing)

    def predict_folds(self, fitted: Fitted[Pool], x: Features) -> list[Predictive]:
        return fitted.final_states[0].predict_folds(x)

    def loadings(self, state: Pool, x: Features) -> Array:
        means = [part.predict(x).mean() for part in state.parts]
        each = [part.loadings(x) for part in state.parts]
        return pooled_loadings(means, each, list(state.pooling.shares()))

    def holds_rows(self, state: Pool) -> bool:
        return any(part.holds_rows for part in state.parts)


@register("jaxuq.methods.Stack")
@dataclasses.dataclass(frozen=True, repr=False, init=False)
class Stack(PoolMethod):
    """Fits each part on shared folds, calibrates it, and weighs the parts by the held-out rows.

        Stack({"line": Linear(), "process": GP(), "network": "student_t"})

    A part's seed comes from its name, so adding or reordering parts changes no other's training.
    Networks are cross-fitted: each leaves out one fold, and all of them predict.

    Args:
      parts: methods or method names, by name.
      prior_logits: for parts that few rows should not overrule; the others' is 0.
      corrections: which of `CORRECTIONS` to make, when the fit calibrates.
    """

    parts: tuple[tuple[str, Part], ...]
    prior_logits: tuple[tuple[str, float], ...] = ()
    corrections: tuple[str, ...] = CORRECTIONS

    def __init__(
        self,
        parts: Mapping[str, str | Part] | Sequence[tuple[str, str | Part]],
        prior_logits: Mapping[str, float] | Sequence[tuple[str, float]] = (),
        corrections: Sequence[str] = CORRECTIONS,
    ) -> None:
        try:
            named = dict(parts)
        except (TypeError, ValueError):
            raise TypeError(f"parts must map names to methods; got {parts!r}") from None
        check_count("the number of parts", len(named))
        if len(named) < len(parts) or not all(isinstance(name, str) for name in named):
            raise ValueError("each part must have a name of its own, which is a string")
        for name in dict(prior_logits):
            check_choice("part", name, named)
        for name in corrections:
            check_choice("correction", name, CORRECTIONS)
        object.__setattr__(self, "corrections", tuple(corrections))
        built = tuple((name, methods.get(part)) for name, part in named.items())
        for name, part in built:
            if part.support is not None:
                raise TypeError(
                    f"the part {name!r} has a likelihood for counts or zeros, which a stack cannot "
                    "pool; a stack learns such targets by itself"
                )
        object.__setattr__(self, "parts", built)
        object.__setattr__(self, "prior_logits", tuple(dict(prior_logits).items()))

    def __repr__(self) -> str:
        priors = f", prior_logits={dict(self.prior_logits)}" if self.prior_logits else ""
        return f"{type(self).__name__}({dict(self.parts)}{priors})"

    def fold_count(self, rows: int, calibrate: bool) -> int:
        # The weights need held-out rows, whether or not anything is calibrated.
        return min(part.fold_count(rows, True) for _, part in self.parts)

    @property
    def recalls_matches(self) -> bool:
        return any(part.recalls_matches for _, part in self.parts)

    @property
    def reads_windows(self) -> bool:
        return any(part.reads_windows for _, part in self.parts)

    def announce(self) -> None:
        for _, part in self.parts:
            part.announce()

    def classifiers(self) -> list[Part]:
        networks = [part for _, part in self.parts if part.pools_folds]
        return (networks or [part for _, part in self.parts])[-1].classifiers()

    def wants_scaled_inputs(self) -> bool:
        return all(part.wants_scaled_inputs() for _, part in self.parts)

    def cross_fit(self, task: Task) -> Fit[Pool]:
        parts = dict(sorted(self.parts, key=lambda item: item[0]))
        fits = _race({name: _stages(name, part, task) for name, part in parts.items()}, task)
        fitted = {name: Fitted.of(parts[name], fit) for name, fit in fits.items()}
        if not task.folds:
            return Fit(_unweighted(fitted, task), [])
        wanted, corrections, samples = self.corrections if task.calibrate else (), {}, {}
        for name, fit in fits.items():
            raw, y, weight = sample = task.held_out(fit.held_out).thinned()
            corrections[name] = correct = calibration.fit(sample) if "parts" in wanted else None
            samples[name] = correct(raw) if correct else raw
        logits = [dict(self.prior_logits).get(name, 0.0) for name in fits]
        pooling = Pooling.fit(
            list(samples.values()), y, weight, logits, reshape="pooling" in wanted
        )
        shares = pooling.shares().max(1)
        kept = np.flatnonzero(shares >= min(_LEAST_SHARE, shares.max()))
        names = tuple(list(fits)[number] for number in kept)
        pool = Pool(
            tuple(fitted[name] for name in names),
            tuple(corrections[name] for name in names),
            pooling.keep(kept),
            np.ones(y.shape[1]),
            names,
        )
        by_fold = zip(*(fits[name].held_out for name in names), strict=True)
        held_out = [pool.combine(raw) for raw in by_fold]
        if "narrowing" in wanted:
            pool = dataclasses.replace(pool, narrowing=_narrowing(pool, task))
        details = _describe(pool, fits, samples, y)
        leader = max(names, key=lambda name: bool(fits[name].history) * details["weights"][name])
        return Fit(pool, held_out, history=fits[leader].history, details=details)


def _stages(name: str, part: Part, task: Task) -> Iterator[Fit[Any]]:
    """A part's fits, on a task of its own."""
    own = task.replace(
        x=part.encode(task.x),
        seed=(*task.seed, zlib.crc32(name.encode())),
        runtime=task.runtime.within(name),
        windows=task.windows and task.windows.encoded(part.encode),
    )
    if not part.pools_folds:
        return part.stages(own.replace(y=without_outliers(task.y, _OUTLIER_REACH)))
    # Rows that no fold trains on, such as the latest, need a final fit that sees them.
    return part.stages(own.replace(refit=task.refit and not task.folds_cover_rows))


def _race(racing: dict[str, Iterator[Fit[Any]]], task: Task) -> dict[str, Fit[Any]]:
    """Advances all parts a stage at a time, and stops those too far behind to catch up."""
    fits: dict[str, Fit[Any]] = {}
    scores: dict[str, float] = {}

    def is_in_the_race(name: str, earlier: dict[str, float]) -> bool:
        if name not in earlier or fits[name].details.get("steps", 0) < _RACE_FROM_STEP:
            return True
        hoped_for = scores[name] - (earlier[name] - scores[name]) / 2
        return hoped_for < min(scores.values()) + _RACE_MARGIN

    while racing:
        latest = task.runtime.map(lambda stages: next(stages, None), racing.values())
        advanced = {name: fit for name, fit in zip(racing, latest, strict=True) if fit}
        fits |= advanced
        earlier = scores
        scores = {
            n: devices.agree_on(fit.score) for n, fit in fits.items() if fit.score is not None
        }
        racing = {name: racing[name] for name in advanced if is_in_the_race(name, earlier)}
    return fits


def _unweighted(fitted: dict[str, Fitted[Any]], task: Task) -> Pool:
    """With nothing held out, as from one row: equal weights."""
    ones = np.ones(task.y.shape[1])
    pooling = Pooling.equal(len(fitted), len(ones))
    return Pool(tuple(fitted.values()), (None,) * len(fitted), pooling, ones, tuple(fitted))


def _narrowing(pool: Pool, task: Task) -> np.ndarray:
    """Corrects a calibration made on single folds for the pool of all of them.

    The folds' scatter is then counted twice, in each component and between them, while the
    pooled mean is freer of it. And scores on few rows favour whatever was chosen by them.
    """
    midpoints = _midpoints(task)
    by_part = [
        part.predict_folds(midpoints) if part.method.pools_folds else [part.predict(midpoints)]
        for part in pool.parts
    ]
    count = max(map(len, by_part))
    folds = [pool.combine([raw[fold % len(raw)] for raw in by_part]) for fold in range(count)]
    scatter = np.var([p.mean() for p in folds], 0) / np.mean([p.variance() for p in folds], 0)
    share = np.minimum(scatter * count / max(1, count - 1), 1).mean(0)
    optimism = min(1 + _SELECTION_ROWS / len(task.held), _WIDEST)
    return np.maximum(1 - _NARROWING_PER_SCATTER * share, _NARROWEST) * optimism


def _midpoints(task: Task) -> Features:
    """Rows that no network has seen: halfway between some rows and their nearest neighbours."""
    pool = task.x[np.random.default_rng(task.seed).permutation(len(task.y))[:_NEIGHBOUR_ROWS]]
    rows, starts = flat_rows(pool.dense), pool[:_MIDPOINTS]
    if starts.numbers.dtype.kind != "f":  # Nothing lies between two tokens.
        return starts
    distances = (rows**2).sum(1) - 2 * rows[:_MIDPOINTS] @ rows.T
    distances = np.where(distances <= distances.min(1, keepdims=True) + 1e-9, np.inf, distances)
    neighbours = pool.numbers[distances.argmin(1)]
    return dataclasses.replace(starts, numbers=(starts.numbers + neighbours) / 2)


def _describe(
    pool: Pool, fits: dict[str, Fit[Any]], samples: dict[str, Predictive], y: np.ndarray
) -> Details:
    return {
        "weights": dict(zip(pool.names, pool.pooling.shares().mean(1).tolist(), strict=True)),
        "steps": {n: fits[n].details["steps"] for n in pool.names if "steps" in fits[n].details},
        "part_scores": {
            name: {"relative_rmse": metrics.rmse(p, y), "relative_nll": metrics.nll(p, y)}
            for name, p in samples.items()
        },
    }
