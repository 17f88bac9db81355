"""A Gaussian process that is smooth at long range and rough at short range, and its tuning."""

import dataclasses
from typing import cast

import numpy as np

from jaxuq import kernels
from jaxuq.arrays import Array, as_rank, flat_rows, namespace
from jaxuq.errors import check_count
from jaxuq.methods.base import Task
from jaxuq.methods.kernel import evidence
from jaxuq.methods.kernel.gp import GP
from jaxuq.registry import register

_KNOTS = np.linspace(-1.75, 1.75, 8)  # Of each input's warp, in standard deviations.
_WARPED_INPUTS = 100  # More are left straight.
_SLOPE_POWER = 0.4  # Makes the prior on a warp six times as firm as that on length scales.
_BATCH_ROWS, _CLUSTERS, _CLUSTER_ROWS = 192, 8, 18  # The rest of a batch is drawn at random.
_SEARCHED_CELLS = 200_000  # Of the rows among which clusters are found.
_STEPS_PER_SEARCH = 10


@register("jaxuq.kernels.TwoScale")
class TwoScale(kernels.Kernel):
    """k = smooth × Matérn 5/2 + rough × Matérn 1/2, each with its own length scales.

    Both see each input through a warp, which has a slope near each of eight knots.
    """

    smooth: kernels.Setting = None
    rough: kernels.Setting = None
    smooth_length: kernels.Setting = None
    rough_length: kernels.Setting = None
    slopes: kernels.Setting = None

    def starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, kernels.Positive]:
        rows, inputs = x.shape
        length = reach * inputs**0.5 * (np.ones(inputs) if inputs < rows else 1)
        is_warped = inputs <= _WARPED_INPUTS and inputs < rows
        return {
            "smooth": variance,
            "rough": variance / 7,
            "smooth_length": 2 * length,
            "rough_length": length / 4,  # From longer, wiggles pass for noise.
            "slopes": np.ones(inputs * len(_KNOTS)) if is_warped else 1.0,
        }

    def embed(self, x: Array) -> Array:
        """Rows [n, d] in units of the smooth length scales and then of the rough, [n, 2d]."""
        xp, slopes = namespace(x), as_rank(self.value("slopes"), 1)
        if slopes.size > 1:
            steps = xp.tanh(2 * (x[..., None] - xp.asarray(as_rank(_KNOTS, 3), x.dtype))) / 4
            x = x + ((slopes.reshape(1, -1, len(_KNOTS)) ** _SLOPE_POWER - 1) * steps).sum(-1)
        lengths = (as_rank(self.value(name), 2) for name in ("smooth_length", "rough_length"))
        return xp.concatenate([x / length for length in lengths], axis=1)

    def between(self, a: Array, b: Array) -> Array:
        """The kernel of embedded rows [..., n, 2d] and [..., m, 2d], as [..., n, m]."""
        inputs, centre = a.shape[-1] // 2, b[..., :1, :]
        smooth, rough = (
            kernels.squared_distance((a - centre)[..., half], (b - centre)[..., half])
            for half in (slice(inputs), slice(inputs, None))
        )
        long_range = self.value("smooth") * kernels.Matern52().profile(smooth)
        return long_range + self.value("rough") * kernels.Matern12().profile(rough)

    def matrix(self, a: Array, b: Array) -> Array:
        return self.between(self.embed(a), self.embed(b))

    def diagonal(self, a: Array) -> Array:
        return self.value("smooth") + self.value("rough") + 0 * a[:, 0]


@register("jaxuq.methods.TwoScaleGP")
@dataclasses.dataclass(frozen=True, repr=False)
class TwoScaleGP(GP):
    """An exact GP with the `TwoScale` kernel, tuned on small batches of rows that lie close.

    A random sample is too sparse to show short-range structure, and all rows are too slow.

    Attributes:
      steps: of the tuning.
    """

    kernel: None = dataclasses.field(default=None, init=False, repr=False)
    noise: None = dataclasses.field(default=None, init=False, repr=False)
    tuning_rows: None = dataclasses.field(default=None, init=False, repr=False)
    pooling: float = 1.0
    steps: int = 80

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("steps", self.steps)

    def tune(self, task: Task, output: int) -> tuple[TwoScale, float]:
        x, y = np.asarray(flat_rows(task.x)), task.y[:, output]
        random, waiting = np.random.default_rng(task.seed), list[np.ndarray]()

        def next_batch(kernel: kernels.Kernel) -> np.ndarray:
            task.runtime.check_interrupt()
            assert isinstance(kernel, TwoScale)
            if not waiting:
                waiting.extend(_clustered_batches(kernel, x, random))
            return waiting.pop()

        rows = (x, y, task.weight)
        tuned = evidence.maximize_in_batches(
            TwoScale(), *rows, self.pooling, next_batch, self.steps
        )
        return cast(tuple[TwoScale, float], tuned)


def _clustered_batches(
    kernel: TwoScale, x: np.ndarray, random: np.random.Generator
) -> list[np.ndarray]:
    """Row numbers: the nearest neighbours of a few rows, and some others."""
    if len(x) <= _BATCH_ROWS:
        return [np.arange(len(x))]
    searched = random.permutation(len(x))[: max(_SEARCHED_CELLS // x.shape[1], 2 * _BATCH_ROWS)]
    points = np.asarray(kernel.embed(x[searched]))
    centres = points[random.integers(len(points), size=_STEPS_PER_SEARCH * _CLUSTERS)]
    nearest = np.argpartition(kernels.squared_distance(centres, points), _CLUSTER_ROWS, axis=1)
    batches = []
    for clusters in np.split(nearest[:, :_CLUSTER_ROWS], _STEPS_PER_SEARCH):
        close = np.unique(clusters)
        others = np.setdiff1d(np.arange(len(points)), close, assume_unique=True)
        batches.append(
            searched[np.r_[close, random.choice(others, _BATCH_ROWS - len(close), False)]]
        )
    return batches
