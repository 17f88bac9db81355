"""Adds new rows to a fitted block, without training."""

import dataclasses

import numpy as np

from jaxuq.arrays import flat_rows
from jaxuq.data.features import Features
from jaxuq.errors import TooLargeError
from jaxuq.model import epistemic
from jaxuq.model.correction import Correction
from jaxuq.model.predictor import Block, Update

MOST_ROWS = 100_000  # In all updates together; with more, a new fit is both quicker and better.


def update(block: Block, features: Features, y: np.ndarray) -> Block:
    """The block after these rows and all earlier new ones; `y` is [m, the block's outputs]."""
    method = block.fitted.method
    if method.support is not None or not method.may_keep_rows:
        reason = (
            "keeps no rows" if method.support is None else "has a likelihood for counts or zeros"
        )
        raise ValueError(f"{method!r} {reason}, so it cannot be updated; fit it again")
    if earlier := block.update:
        features, y = earlier.features.followed_by(features), np.concatenate([earlier.y, y])
    if len(y) > MOST_ROWS:
        raise TooLargeError(f"updates take {MOST_ROWS:,} rows in all; fit again on all rows")
    block, x = dataclasses.replace(block, update=None), np.asarray(flat_rows(features.dense))
    waves, prior = epistemic.random_waves(x.shape[1]), block.latent(features, None)[0]
    loadings = np.asarray(block.loadings(features, prior, waves))
    mean, noise, _ = map(np.asarray, prior.moments())
    errors, corrections = block.target.apply(_unwarped(block, y)) - mean, []
    for output, known in enumerate(~np.isnan(errors.T)):
        own = (array[known, output] for array in (loadings, errors, noise + 1e-12))
        corrections.append(Correction.fit(x[known], *own) if known.any() else None)
    return dataclasses.replace(block, update=Update(features, y, waves, tuple(corrections)))


def _unwarped(block: Block, y: np.ndarray) -> np.ndarray:
    """Targets on the scale that the method saw; NaN for those that a hurdle predicts."""
    y = np.where(np.isin(y, [hurdle.value for hurdle in block.hurdles]), np.nan, y)
    pairs = zip(block.shapings, y.T, strict=True)
    return np.column_stack([s.warp.inverse(column) if s.warp else column for s, column in pairs])
