"""The fitted model."""

import dataclasses
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxuq import conformal
from jaxuq.arrays import Array, map_blocks, row_blocks
from jaxuq.data import rows as checking
from jaxuq.data.columns import Column
from jaxuq.data.copies import Fingerprints
from jaxuq.data.rows import Inputs
from jaxuq.data.schema import Schema
from jaxuq.data.support import Support
from jaxuq.distributions import Predictive
from jaxuq.files import PathLike, replacing
from jaxuq.methods.base import Details, Method
from jaxuq.model import saving
from jaxuq.model.cross_fit import CrossFit
from jaxuq.model.predictor import Predictor
from jaxuq.model.shift import Reference, Shift
from jaxuq.records import record, static
from jaxuq.registry import register

if TYPE_CHECKING:
    from jaxuq.model.process import GaussianProcess

_BLOCK_ROWS = 1 << 15


@register("jaxuq.Summary")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Summary:
    """What a model knows of its training; `Model` describes the fields."""

    rows: int
    targets: tuple[str, ...]
    flat: bool  # Whether the user's target is [n], not [n, outputs].
    support: tuple[Support, ...]
    scores: Details
    details: Details
    history: dict[str, np.ndarray]
    notes: tuple[str, ...]
    reference: Reference
    cross_fit: CrossFit | None = None
    fingerprints: Fingerprints | None = None


@record("jaxuq.Model")
class Model:
    """What `fit` returns. It never changes, and is a pytree, so `jit` takes it as an argument.

    Attributes:
      schema: how rows become features.
      predictor: how features become a distribution.
      summary: the facts that the properties below give.
      conformal_scores: set by `conformalize`.
    """

    schema: Schema
    predictor: Predictor
    summary: Summary = static()
    conformal_scores: conformal.Scores | None = static(default=None)

    @property
    def method(self) -> Method[Any]:
        """The method object."""
        return self.predictor.blocks[0].fitted.method

    @property
    def rows(self) -> int:
        """How many it was trained on."""
        return self.summary.rows

    @property
    def outputs(self) -> int:
        """How many values it predicts for a row."""
        return self.predictor.outputs

    @property
    def targets(self) -> tuple[str, ...]:
        """The target's column names, if it had any."""
        return self.summary.targets

    @property
    def support(self) -> tuple[Support, ...]:
        """For each output, the values that it can take."""
        return self.summary.support

    @property
    def columns(self) -> tuple[Column, ...] | None:
        """How a frame's columns are read; None for arrays."""
        return self.schema.columns

    @property
    def scores(self) -> Details:
        """`metrics.summary` on held-out rows, with lists for several outputs; else empty."""
        return self.summary.scores

    @property
    def details(self) -> Details:
        """What the method chose or fitted."""
        return self.summary.details

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The mean loss of each epoch, and any other value that the method records."""
        return self.summary.history

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out or repaired."""
        return self.summary.notes

    @property
    def cross_fit(self) -> CrossFit | None:
        """The held-out predictions; None if no rows were held out, or in a version 1 file."""
        return self.summary.cross_fit

    @property
    def holds_rows(self) -> bool:
        """Whether training rows' inputs can be read from it; `cross_fit` holds only targets."""
        return self.predictor.holds_rows

    @property
    def can_check_shift(self) -> bool:
        """Whether `check_shift` works without `reference=`."""
        return bool(self.summary.reference.folds)

    def predict(self, x: Inputs) -> Predictive:
        """The distribution for each row, in float64 and the target's units.

        A DataFrame's columns are matched by name. Under jit, vmap or grad this is `apply`.
        """
        if any(isinstance(value, jax.core.Tracer) for value in (x, self.schema.scaling.mean)):
            return self.apply(x)
        notes: list[str] = []
        model, table = self._on_host(), self.schema.encode(x, notes)[0]
        checking.warn(notes)
        blocks = row_blocks(len(table), 1, _BLOCK_ROWS)
        return map_blocks(lambda rows: model._predict(table[rows]), blocks, len(table))

    def apply(self, x: ArrayLike) -> Predictive:
        """`predict` as a pure function of numbers, for jit, vmap, grad and export.

        Args:
          x: rows [n, ...] or one row [...], in the inputs' own units; see `encode`.
        """
        table, shape = jnp.asarray(x), self.schema.shape
        if table.shape == shape or (table.shape == () and shape == (1,)):
            return self.apply(table.reshape(1, *shape))[0]
        return self._predict(checking.shaped(table, shape))

    def encode(self, x: Inputs) -> np.ndarray:
        """The numbers that stand for a DataFrame's rows, for `apply`; a label becomes its code."""
        return self.schema.encode(x, [])[0]

    def predict_folds(self, x: Inputs) -> list[Predictive]:
        """What each fold's fit predicts. A kernel method's final fit stands for all its folds."""
        model = self._on_host()
        folds = model.predictor.predict_folds(model.schema.features(self.encode(x)))
        return [self._shaped(fold) for fold in folds]

    def conformalize(self, x: Inputs, y: Inputs) -> Self:
        """A model whose intervals hold with a finite-sample guarantee, at any coverage.

        The rows must be new to the model, and exchangeable with those to come. A coverage c
        needs c / (1 − c) of them, or its interval is infinite. Named targets are matched by name.
        """
        notes: list[str] = []
        rows = checking.labelled(x, y, None, None, notes)
        checking.warn(notes)
        target = checking.matching_targets(rows, self.targets, self.outputs)
        if (incomplete := np.isnan(target).any(1)).all():
            raise ValueError("conformalize needs rows that have every target")
        rows, target = rows.take(np.flatnonzero(~incomplete)), target[~incomplete]
        if impossible := self.impossible_targets(target, map(rows.label, range(len(target)))):
            raise ValueError(f"{impossible[0]}; fit again with support=")
        if self.summary.fingerprints:
            self.summary.fingerprints.check_new(self.encode(rows.x), target)
        prediction = dataclasses.replace(self, conformal_scores=None).predict(rows.x)
        scores = conformal.conformalize(prediction, target.reshape(prediction.shape))
        summary = self.summary
        if kept := self.cross_fit:  # The scores of intervals are now those of the conformal ones.
            lower, upper = scores(kept.prediction).interval(0.9)
            of_intervals = kept.interval_scores(np.asarray(lower), np.asarray(upper))
            summary = dataclasses.replace(summary, scores=summary.scores | of_intervals)
        return dataclasses.replace(self, summary=summary, conformal_scores=scores)

    def impossible_targets(
        self, y: np.ndarray, labels: Iterable[object], noun: str = "row"
    ) -> list[str]:
        """Names each output's first target outside its support; `y` is [n, outputs]."""
        names, labels, messages = self.targets or ("y",) * self.outputs, list(labels), []
        for name, column, support in zip(names, y.T, self.support, strict=True):
            if len(outside := np.flatnonzero(~support.holds(column))):
                more = f" (and {len(outside) - 1:,} more like it)" if len(outside) > 1 else ""
                messages.append(
                    f"{name!r}, {noun} {labels[outside[0]]} holds {column[outside[0]]:g}{more}, "
                    f"outside the model's support: {support}"
                )
        return messages

    def check_shift(self, x: Inputs, *, reference: Inputs = None) -> Shift:
        """Flags unfamiliar rows, and says whether the batch has drifted.

        Args:
          x: new rows.
          reference: familiar rows that the model did not train on, to compare with in place of
            its own held-out rows.
        """
        model, usual = self._on_host(), self.summary.reference
        schema, predictor = model.schema, model.predictor
        if reference is not None:
            familiar = schema.features(self.encode(reference))
            usual = usual.from_rows(
                np.asarray(familiar.dense), predictor.monitored(familiar, False)[0]
            )
        elif not self.can_check_shift:
            raise ValueError("this model held no rows out; pass familiar rows as reference=")
        table, unseen = schema.encode(x, [])

        def rank(rows: slice) -> np.ndarray:
            features = schema.features(table[rows])
            predictions = predictor.monitored(features, by_fold=reference is None)
            return usual.rank(np.asarray(features.dense), predictions)

        blocks = row_blocks(len(table), 1, _BLOCK_ROWS)
        return usual.judge(map_blocks(rank, blocks, len(table)), unseen | schema.novel(table))

    def gaussian_process(self, output: int = 0) -> "GaussianProcess":
        """One output's hyperparameters, likelihood and joint distribution, for a GP."""
        from jaxuq.model.process import GaussianProcess  # It loads SciPy's linear algebra.

        return GaussianProcess(self.schema, self.predictor, output)

    def save(self, path: PathLike) -> None:
        """Writes one file that `load` opens; a failure leaves any older file whole.

        A file that holds training rows, or their targets, is readable by its owner alone.
        """
        private = self.cross_fit is not None or self.holds_rows
        with replacing(path, private=private) as draft:
            saving.write(draft, self)

    def __reduce__(self) -> tuple[object, ...]:
        # Through the file format, so that a pickle outlives these classes as a file does.
        try:
            left_out = saving.write(file := io.BytesIO(), self)
        except TypeError:  # A state that no file can hold.
            return Model, (self.schema, self.predictor, self.summary, self.conformal_scores)
        return _unpickle, (file.getvalue(), left_out.networks, left_out.classes)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        shape = "×".join(map(str, (len(self.columns),) if self.columns else self.schema.shape))
        facts = [repr(self.method), f"rows={self.rows}", f"inputs={shape}"]
        facts += [f"targets={list(self.targets)}"] if self.targets else []
        if any(support != Support() for support in self.support):
            facts.append(f"support={' / '.join(map(repr, self.support))}")
        facts += ["calibrated" if self.predictor.blocks[0].calibration else "raw"]
        facts += ["conformal"] if self.conformal_scores else []
        for name in ("rmse", "nll", "coverage") if self.scores else ():
            facts.append(f"{name}={'/'.join(f'{v:.3g}' for v in np.ravel(self.scores[name]))}")
        return f"Model({', '.join(facts)})"

    def _on_host(self) -> Self:
        """Undoes `jax.device_put`, or a pass through a jitted function."""
        return jax.device_get(self) if isinstance(self.schema.scaling.mean, jax.Array) else self

    def _predict(self, table: Array) -> Predictive:
        features = self.schema.features(table)
        completions = self.schema.completions(features)
        prediction = self._shaped(self.predictor.predict(features, completions))
        return self.conformal_scores(prediction) if self.conformal_scores else prediction

    def _shaped(self, prediction: Predictive) -> Predictive:
        return prediction[:, 0] if self.summary.flat else prediction


def load(path: PathLike, *, network: object = None) -> Model:
    """Opens a saved model, running no code from it.

    Args:
      path: the file.
      network: your own Flax module or `networks.Function`, if the model has one; a list if several.
    """
    return saving.read(path, network)


def _unpickle(data: bytes, network: object, classes: object = ()) -> Model:
    """`classes` are there only for pickle to import them."""
    return saving.read(io.BytesIO(data), network)
