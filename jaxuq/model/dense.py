"""Dense targets [n, H, W, ...]: one quantity at many positions, some of which may be missing."""

import warnings

import numpy as np

from jaxuq import calibration
from jaxuq.data.rows import Inputs, as_rows
from jaxuq.data.target import TargetScaling
from jaxuq.methods.base import Method
from jaxuq.model.assembly import Trained
from jaxuq.model.learning import Learner
from jaxuq.model.predictor import Block
from jaxuq.model.shaping import Shaping


def is_dense(y: Inputs) -> bool:
    """Whether the target is an array with two or more axes after the rows."""
    return getattr(y, "ndim", 0) > 2


def row_means(y: Inputs) -> np.ndarray:
    """One number for each row [n], which stands for it while rows are checked and split."""
    field = as_rows(y, "y")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A row without a value is NaN.
        return np.nanmean(field.reshape(len(field), -1), axis=1, dtype=float)


def train_block(
    learner: Learner, method: Method[object], field: np.ndarray, scale_target: bool | float
) -> list[Trained]:
    """A block for each seed, with one scaling and one calibration for all positions."""
    known = field[: learner.data.training_rows]
    target = TargetScaling.fit(known[~np.isnan(known)][:, None], scale_target)
    trained = []
    rows = np.arange(len(field))
    for main in learner.learn(method, rows, target.apply(field), target.apply, None):
        held_out = main.held_out() if learner.calibrate else None
        correction = calibration.fit(held_out) if held_out else None
        trained.append(
            Trained(Block(main.fitted, correction, target, (Shaping(),), (), (0,)), main, [])
        )
    return trained
