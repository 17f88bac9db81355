"""The fitted model."""

import dataclasses
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxuq import conformal
from jaxuq.calibration import Calibration
from jaxuq.files import PathLike, replacing
from jaxuq.methods.base import Method
from jaxuq.model import inputs, storage
from jaxuq.model.scaling import InputScaling, TargetScaling
from jaxuq.model.shift import Reference, Shift
from jaxuq.predictive import Predictive

if TYPE_CHECKING:
    from jaxuq.model.columns import Column
    from jaxuq.model.process import GaussianProcess

_BLOCK_ROWS = 1 << 15


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """What `fit` returns. It never changes.

    Attributes:
      method: the method object.
      rows: how many it was trained on.
      targets: the target's column names, if it had any.
      columns: how a DataFrame's columns are read; None for arrays.
      scores: `metrics.summary` on held-out rows, with a list for each score if there are several
        outputs; empty if no rows were held out.
      details: what the method chose or fitted.
      history: the mean loss of each epoch, and any other value that the method records.
      notes: rows and columns that were left out.
    """

    method: Method
    rows: int
    targets: tuple[str, ...]
    columns: "tuple[Column, ...] | None"
    scores: dict[str, Any]
    details: dict[str, Any]
    history: dict[str, np.ndarray]
    notes: tuple[str, ...]
    scaling: InputScaling
    target: TargetScaling
    state: Any
    calibration: Calibration | None
    reference: Reference
    conformal_scores: conformal.Scores | None = None

    def predict(self, x: Any) -> Predictive:
        """The distribution for each row, in float64 and the target's units.

        A DataFrame's columns are matched by name. Under jit, vmap or grad this is `apply`.
        """
        if isinstance(x, jax.core.Tracer):
            return self.apply(x)
        notes: list[str] = []
        matrix = self._encode(x, notes)[0]
        inputs.warn(notes)
        return self._with_guarantee(_in_blocks(self._predict, matrix))

    def apply(self, x: Any) -> Predictive:
        """`predict` as a pure function of numbers, for jit, vmap and grad.

        Args:
          x: rows [n, ...] or one row [...], in the inputs' own units; see `encode`.
        """
        x = jax.numpy.asarray(x)
        if x.shape == self.scaling.shape or (x.shape == () and self.scaling.shape == (1,)):
            return self.apply(x.reshape(1, *self.scaling.shape))[0]
        return self._with_guarantee(self._predict(inputs.shaped(x, self.scaling.shape)))

    def encode(self, x: Any) -> np.ndarray:
        """The numbers that stand for a DataFrame's rows, for `apply`."""
        return self._encode(x, [])[0]

    def conformalize(self, x: Any, y: Any) -> "Model":
        """A model whose intervals hold with a finite-sample guarantee, at any coverage.

        The rows must be new to the model, and exchangeable with those to come. A coverage c
        needs c / (1 − c) of them, or its interval is infinite.
        """
        notes: list[str] = []
        rows = inputs.labelled(x, y, None, None, notes)
        inputs.warn(notes)
        prediction = self.predict(rows.x)
        if rows.y.shape != prediction.shape:
            raise ValueError(f"y has shape {rows.y.shape} but predictions have {prediction.shape}")
        anchors = [prediction.quantile(level) for level in conformal.ANCHOR_LEVELS]
        return dataclasses.replace(self, conformal_scores=conformal.Scores.measure(anchors, rows.y))

    def check_shift(self, x: Any, *, reference: Any = None) -> Shift:
        """Flags unfamiliar rows, and says whether the batch has drifted.

        Args:
          x: new rows.
          reference: familiar rows that the model did not train on, to compare with in place of
            its own held-out rows.
        """
        usual, predict = self.reference, self.method.predict_folds
        if reference is not None:
            scaled = self.scaling.apply(self.encode(reference))
            usual = usual.from_rows(
                scaled, self._corrected(self.method.predict(self.state, scaled))
            )
            predict = lambda state, x: [self.method.predict(state, x)]  # noqa: E731
        elif not usual.folds:
            raise ValueError("this model held no rows out; pass familiar rows as reference=")

        def rank(rows: np.ndarray) -> np.ndarray:
            scaled = self.scaling.apply(rows)
            return usual.rank(scaled, [self._corrected(p) for p in predict(self.state, scaled)])

        matrix, unseen = self._encode(x, [])
        return usual.judge(_in_blocks(rank, matrix), unseen)

    def gaussian_process(self, output: int = 0) -> "GaussianProcess":
        """One output's hyperparameters, likelihood and joint distribution, for a GP."""
        from jaxuq.model.process import GaussianProcess

        return GaussianProcess(self, output)

    def save(self, path: PathLike) -> None:
        """Writes one file that `load` opens; a failure leaves any older file whole."""
        with replacing(path) as draft:
            storage.write(draft, self)

    def __reduce__(self) -> Any:
        # Through the file format, since optax optimisers cannot be pickled.
        file = io.BytesIO()
        network = storage.write(file, self)
        return _unpickle, (file.getvalue(), network)

    def __repr__(self) -> str:
        shape = "×".join(map(str, (len(self.columns),) if self.columns else self.scaling.shape))
        facts = [repr(self.method), f"rows={self.rows}", f"inputs={shape}"]
        facts += [f"targets={list(self.targets)}"] if self.targets else []
        facts += ["calibrated" if self.calibration else "raw"]
        facts += ["conformal"] if self.conformal_scores else []
        for name in ("rmse", "nll", "coverage") if self.scores else ():
            facts.append(f"{name}={'/'.join(f'{v:.3g}' for v in np.ravel(self.scores[name]))}")
        return f"Model({', '.join(facts)})"

    def _encode(self, x: Any, notes: list[str]) -> tuple[np.ndarray, Any]:
        return inputs.encode(x, self.columns, self.scaling.shape, notes)

    def _predict(self, x: Any) -> Predictive:
        return self.target.undo(
            self._corrected(self.method.predict(self.state, self.scaling.apply(x)))
        )

    def _corrected(self, raw: Predictive) -> Predictive:
        return self.calibration.apply(raw) if self.calibration else raw

    def _with_guarantee(self, prediction: Predictive) -> Predictive:
        scores = self.conformal_scores
        return prediction.replace(conformal_scores=scores) if scores else prediction


def load(path: PathLike, *, network: Any = None) -> Model:
    """Opens a saved model, running no code from it. Pass the Flax module if it was your own."""
    return storage.read(path, network)


def _unpickle(data: bytes, network: Any) -> Model:
    return storage.read(io.BytesIO(data), network)


def _in_blocks(function: Callable[[np.ndarray], Any], x: np.ndarray) -> Any:
    """Fills the result block by block, so that no temporary is as large as it."""
    first = function(x[:_BLOCK_ROWS])
    if len(x) <= _BLOCK_ROWS:
        return first
    result = jax.tree.map(lambda part: np.empty((len(x), *part.shape[1:])), first)
    for start in range(0, len(x), _BLOCK_ROWS):
        block = function(x[start : start + _BLOCK_ROWS]) if start else first
        for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(block), strict=True):
            whole[start : start + _BLOCK_ROWS] = part
    return result
