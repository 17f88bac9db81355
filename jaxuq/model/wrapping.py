"""Another framework's predictor, calibrated, as a `Model`."""

import dataclasses
from collections.abc import Callable
from typing import NoReturn

import jax
import numpy as np

from jaxuq import calibration
from jaxuq.data import rows
from jaxuq.data.dataset import Dataset, Handling
from jaxuq.data.rows import Inputs
from jaxuq.data.schema import Schema
from jaxuq.data.support import Support
from jaxuq.data.target import TargetScaling
from jaxuq.distributions import Predictive, as_predictive
from jaxuq.methods.base import Fitted, Method
from jaxuq.model.cross_fit import CrossFit
from jaxuq.model.model import Model
from jaxuq.model.predictor import Block, Predictor
from jaxuq.model.shaping import Shaping
from jaxuq.model.shift import Reference
from jaxuq.model.summary import Summary


@dataclasses.dataclass(frozen=True, repr=False)
class External(Method[tuple[()]]):
    """Stands for a function that was trained elsewhere, and takes rows as the user has them."""

    function: Callable[[Inputs], object]

    def train(self, task: object) -> NoReturn:
        raise TypeError("a wrapped predictor only predicts and conformalizes; the rest needs fit")

    def predict(self, state: tuple[()], x: object) -> NoReturn:
        self.train(None)

    def holds_rows(self, state: tuple[()]) -> bool:
        return False

    def call(self, x: Inputs) -> Predictive:
        """The function's prediction, [n, outputs]."""
        prediction = as_predictive(self.function(x))
        return prediction[:, None] if prediction.ndim == 1 else prediction


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Wrapped(Model):
    """What `wrap` returns. It pickles if its function does, but no model file can hold it."""

    def predict(self, x: Inputs) -> Predictive:
        if isinstance(x, jax.core.Tracer):
            return self.apply(x)
        return self._finish(calibration.on_host(self._call(x)), x)

    def apply(self, x: Inputs) -> Predictive:
        return self._finish(self._call(x), x)

    def _call(self, x: Inputs) -> Predictive:
        assert isinstance(self.method, External)
        return self.method.call(x)

    def _finish(self, raw: Predictive, x: Inputs) -> Predictive:
        return self._finished(self._shaped(self.predictor.blocks[0].correct(raw)), x)

    def _held_out(self, purpose: str) -> NoReturn:
        raise ValueError(
            f"{purpose} needs folds, which a wrapped model lacks; conformalize it on rows"
        )


def wrap(predict: Callable[[Inputs], object], x: Inputs, y: Inputs) -> Model:
    """A model that calibrates another's predictions; its `scores` are on these rows.

    Args:
      predict: from rows to means, `(mean, std)`, a distrax distribution or a `Predictive`.
      x: rows that it did not train on, as it takes them.
      y: their targets, [n] or [n, outputs], or the names of columns of `x`.
    """
    if not callable(predict):
        raise TypeError(f"predict must be a function, such as model.predict; got {predict!r}")
    checked, method = rows.labelled(x, y, None, None, []), External(predict)
    data, table = Dataset.read(x, y, Handling(merge_copies=False, screen_targets=False))
    raw = calibration.on_host(method.call(checked.x if rows.is_frame(x) else x))
    raw = raw if rows.is_frame(x) or len(raw) != len(x) else raw[data.positions]
    correction = calibration.calibrate(raw, data.y)
    outputs = data.y.shape[1]
    unscaled, shapings = TargetScaling.fit(data.y, False), (Shaping(),) * outputs
    block = Block(Fitted((), (), method), correction, unscaled, shapings, (), tuple(range(outputs)))
    held_out = CrossFit(data.positions, 0 * data.positions, correction(raw), data.y, data.weight)
    summary = Summary(
        rows=len(data.y),
        targets=data.targets,
        flat=data.flat,
        support=(Support(),) * outputs,
        scores=held_out.scores(),
        details={},
        history={},
        notes=tuple(data.notes),
        reference=Reference(np.zeros(0), np.zeros(0), []),
        cross_fit=held_out,
        fingerprints=data.fingerprints,
    )
    return Wrapped(Schema.fit(table, data, (), False)[0], Predictor((block,)), summary)
