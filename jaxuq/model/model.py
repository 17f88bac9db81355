"""The fitted model."""

import dataclasses
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import conformal, formatting
from jaxuq.arrays import Array, PyTree, map_blocks, row_blocks
from jaxuq.censored_metrics import Censored
from jaxuq.data import rows as checking
from jaxuq.data import screening
from jaxuq.data.columns import Column
from jaxuq.data.features import Features
from jaxuq.data.rows import Inputs
from jaxuq.data.schema import Schema
from jaxuq.data.support import Support
from jaxuq.distributions import Joint, Predictive
from jaxuq.errors import check_choice
from jaxuq.execution import blas, devices
from jaxuq.files import PathLike, replacing
from jaxuq.methods.base import Details, Method
from jaxuq.model import guarantees, reasons, saving, serving, totals, updating
from jaxuq.model.cross_fit import CrossFit
from jaxuq.model.functions import Functions, NoDoubtError
from jaxuq.model.guarantees import ConformalColumn
from jaxuq.model.predictor import Predictor, with_layout
from jaxuq.model.shift import Shift
from jaxuq.model.summary import Summary
from jaxuq.records import record, static

if TYPE_CHECKING:
    import pandas as pd

    from jaxuq.model.process import GaussianProcess

_BLOCK_ROWS = 1 << 15
_LEAST_CHECKED_ROWS = 10  # Fewer may well repeat an earlier experiment exactly.


@record("jaxuq.Model")
class Model:
    """What `fit` returns. It never changes, and is a pytree, so `jit` takes it as an argument.

    Attributes:
      schema: how rows become features.
      predictor: how features become a distribution.
      summary: the facts that the properties below give.
      conformal_scores: set by `conformalize`.
      conformal_column: likewise, for groups or weights.
    """

    schema: Schema
    predictor: Predictor
    summary: Summary = static()
    conformal_scores: conformal.Scores | conformal.FoldScores | None = static(default=None)
    conformal_column: ConformalColumn | None = static(default=None)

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
    def weights(self) -> PyTree:
        """A neural method's parameters, under "network" and "head"; several members are stacked.

        They take scaled inputs to the scaled target, and `fit(init=)` takes them.
        """
        arrays = getattr(self.predictor.blocks[0].fitted.final_states[0], "arrays", None)
        if arrays is None:
            raise AttributeError(f"{self.method!r} is not one kind of network, and has no weights")
        alone = len(arrays["key"]) == 1
        return jax.tree.map(lambda leaf: np.array(leaf[0] if alone else leaf), arrays["params"])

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
        values = (*(jax.tree.leaves(x) if self.schema.tree else [x]), self.schema.scaling.mean)
        if any(isinstance(value, jax.core.Tracer) for value in values):
            return self.apply(x)
        notes: list[str] = []
        model = self._on_host()._resized(x)
        table = model.schema.encode(x, notes)[0]
        checking.warn(notes)
        blocks = row_blocks(len(table), 1, _BLOCK_ROWS)
        prediction = map_blocks(lambda rows: model._predict(table[rows]), blocks, len(table))
        return self._finished(prediction, x)

    def intervals(
        self, x: Inputs, coverage: float = 0.9, *, quantiles: Sequence[float] = ()
    ) -> dict[str, Array]:
        """The "mean", "std", "lower" and "upper" [n, ...] of `predict`, and any "quantiles".

        On an accelerator, the default computes them in one program for each block of rows.
        """
        questions = serving.Questions.checked(quantiles, coverage)
        if devices.is_accelerator() and self.method.is_one_program and not self.conformal_column:
            notes: list[str] = []
            if answers := serving.on_device(self, self.schema.encode(x, notes)[0], questions):
                checking.warn(notes)
                return answers
        return questions.answer(self.predict(x))

    def apply(self, x: PyTree) -> Predictive:
        """`predict` as a pure function of numbers, for jit, vmap, grad and export.

        Args:
          x: rows [n, ...] or one row [...], in the inputs' own units; see `encode`.
        """
        if not self.schema.tree:
            x, shape = jnp.asarray(x), self.schema.shape
            if x.shape == shape or (x.shape == () and shape == (1,)):
                return self.apply(x.reshape(1, *shape))[0]
        model = self._resized(x)
        return self._finished(model._predict(model.schema.traced(x)), x)

    def sample_functions(self, key: jax.Array | int, count: int) -> Functions:
        """Coherent draws of the function without its noise; the result maps rows to [count, n].

        Args:
          key: a JAX key, or an integer.
          count: how many functions.
        """
        return Functions.draw(self.schema, self.predictor, self.summary.flat, key, count)

    def update(self, x: Inputs, y: Inputs) -> Self:
        """A model that has also learned from these new rows, by Bayes' rule and with no training.

        The mean and the epistemic variance move; the noise, the probability of a mass, `scores`
        and the shift check stay, and conformal intervals are dropped. It keeps the new rows.
        """
        notes: list[str] = []
        model = self._on_host()
        rows, target = model._labelled(x, y, notes, screened=True)
        table, fingerprints = model.schema.encode(rows, notes)[0], self.summary.fingerprints
        if fingerprints:
            if len(table) >= _LEAST_CHECKED_ROWS:
                fingerprints.check_new(table, target, "an update")
            fingerprints = fingerprints.with_rows(table, target)
        if self.conformal_scores:
            notes.append("an update ends the conformal guarantee; conformalize the model again")
        checking.warn(notes)
        features = model.schema.features(table)
        with blas.one_thread():
            blocks = [
                updating.update(b, features, target[:, b.outputs]) for b in model.predictor.blocks
            ]
        summary = dataclasses.replace(
            self.summary, rows=self.rows + len(table), fingerprints=fingerprints
        )
        return type(self)(model.schema, Predictor(tuple(blocks)), summary)

    def encode(self, x: Inputs) -> np.ndarray:
        """The numbers that stand for a DataFrame's rows, for `apply`; a label becomes its code."""
        return self._resized(x).schema.encode(x, [])[0]

    def predict_folds(self, x: Inputs) -> list[Predictive]:
        """What each fold's fit predicts. A kernel method's final fit stands for all its folds."""
        model = self._on_host()._resized(x)
        folds = model.predictor.predict_folds(model.schema.features(self.encode(x)))
        return [self._shaped(fold) for fold in folds]

    def conformalize(
        self,
        x: Inputs = None,
        y: Inputs = None,
        *,
        by: str | None = None,
        weight: str | None = None,
    ) -> Self:
        """A model whose intervals hold with a finite-sample guarantee, at any coverage.

        The rows must be new to the model, and exchangeable with those to come. A coverage c
        needs c / (1 − c) of them, or its interval is infinite. Without rows, it is CV+.

        Args:
          x: calibration rows; None takes the model's own folds.
          y: their targets, matched by name; None is the columns of `x` that training had.
          by: a column of labels, within each of which the guarantee holds.
          weight: a column of density ratios, for a covariate shift; see `conformal.conformalize`.
        """
        if self.summary.is_censored or isinstance(y, Censored):
            raise ValueError("a conformal guarantee needs targets that are not censored")
        if (by and weight) or (x is None and (by or weight or y is not None)):
            raise ValueError("give calibration rows, and at most one of by and weight")
        if x is None:
            kept = self._held_out("CV+")
            by_fold = conformal.FoldScores.measure(kept.prediction, kept.y, kept.fold)
            return dataclasses.replace(self, conformal_scores=by_fold, conformal_column=None)
        column = ConformalColumn(name, bool(weight)) if (name := by or weight) else None
        notes: list[str] = []
        rows, target = self._labelled(x, list(self.targets) if y is None else y, notes)
        if not len(complete := np.flatnonzero(~np.isnan(target).any(1))):
            raise ValueError("conformalize needs rows that have every target")
        if self.summary.fingerprints:
            self.summary.fingerprints.check_new(self.encode(rows)[complete], target[complete])
        prediction = self._plain().predict(rows)[complete]
        own = {key: a[complete] for key, a in column.read(rows).items()} if column else {}
        scores = conformal.conformalize(
            prediction, target[complete].reshape(prediction.shape), **own
        )
        checking.warn(notes + guarantees.notes_on_groups(scores, by))
        summary = self.summary if column else guarantees.rescored(self.summary, scores)
        return type(self)(self.schema, self.predictor, summary, scores, column)

    def adaptive(self, coverage: float = 0.9, rate: float = 0.01) -> conformal.Adaptive:
        """Intervals for a stream in time, which follow its misses; they take `predict`'s results.

        It starts from the rows of `conformalize`, or else from the held-out training rows.
        """
        if isinstance(self.conformal_scores, conformal.Scores):
            return conformal.Adaptive(self.conformal_scores, coverage, rate)
        kept = self._held_out("an adaptive stream")
        rows = np.flatnonzero(~np.isnan(kept.y).any(1))
        scores = conformal.conformalize(kept.prediction[rows], kept.y[rows])
        return conformal.Adaptive(scores, coverage, rate)

    def _held_out(self, purpose: str) -> CrossFit:
        if self.cross_fit is None or any(block.update for block in self.predictor.blocks):
            raise ValueError(
                f"{purpose} needs held-out predictions, and this model has none that are current; "
                "conformalize it on new rows"
            )
        return self.cross_fit

    def total(self, x: Inputs, weights: Inputs = None) -> Predictive:
        """The distribution of the sum of the rows' targets: a scalar, or [outputs].

        Noise averages out over the rows, but the doubt that they share does not.

        Args:
          x: the rows.
          weights: a factor for each, [n]; 1/n gives the mean.
        """
        model, notes = self._plain(), list[str]()
        table = model.schema.encode(x, notes)[0]
        checking.warn(notes)
        weight = np.ones(len(table)) if weights is None else np.asarray(weights, float)
        if not len(table) or weight.shape != (len(table),) or not np.isfinite(weight).all():
            raise ValueError("a total needs at least one row, and a finite weight for each")
        blocks = row_blocks(len(table), 1, _BLOCK_ROWS)
        prediction = map_blocks(lambda rows: model._predict(table[rows]), blocks, len(table))
        prediction = prediction[:, None] if self.summary.flat else prediction
        summed = totals.total(prediction, self._functions(), table, weight, self.rows)
        return summed[0] if self.summary.flat else summed

    def importance(self, x: Inputs, *, output: int | str = 0) -> "pd.DataFrame":
        """How much each input moves the "mean" and the "uncertainty", in the target's units.

        Each is √(½ E[change²]) of the predicted mean, or std, when that input alone is swapped for
        another row's, on up to 1,000 rows. The columns ending in "_se" are standard errors.
        """
        return reasons.importance(self._predictor_of(output), reasons.Sample.of(self.schema, x))

    def effect(
        self, x: Inputs, name: str, *, output: int | str = 0, coverage: float = 0.9
    ) -> "pd.DataFrame":
        """The partial dependence on one input: the mean over up to 50 rows as it alone changes.

        "lower" and "upper" bound the model's doubt about that "mean"; "std" is a row's usual one.
        """
        functions, number = self._functions(), self._output(output)

        def loadings(table: np.ndarray) -> np.ndarray:
            return functions.loadings(table)[:, number] if functions else np.zeros((len(table), 1))

        sample = reasons.Sample.of(self.schema, x)
        return reasons.effect(self._predictor_of(output), loadings, sample, name, coverage)

    def export(
        self,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        *,
        coverage: float = 0.9,
        platforms: Sequence[str] | None = None,
    ) -> "jax.export.Exported":
        """A StableHLO program for any number of rows, as `encode` gives them, in float32.

        It returns a dict of "mean", "std", "quantiles" [levels, n], and the interval's "lower" and
        "upper". `.serialize()` gives bytes that `jax.export.deserialize` runs without jaxuq.
        """
        if self.conformal_column:
            name = self.conformal_column.name
            raise ValueError(f"intervals that depend on the column {name!r} cannot be exported")
        questions = serving.Questions.checked(quantiles, coverage)
        return serving.export(self._on_host(), questions, platforms)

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
        model, usual = self._on_host()._resized(x), self.summary.reference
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
            return type(self), (
                self.schema,
                self.predictor,
                self.summary,
                self.conformal_scores,
                self.conformal_column,
            )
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
        for name in filter(self.scores.__contains__, ("rmse", "nll", "coverage")):
            facts.append(
                f"{name}={'/'.join(formatting.number(v, 3) for v in np.ravel(self.scores[name]))}"
            )
        return f"Model({', '.join(facts)})"

    def _labelled(
        self, x: Inputs, y: Inputs, notes: list[str], screened: bool = False
    ) -> tuple[Inputs, np.ndarray]:
        """The rows that have a target, and those targets [n, outputs], once all are possible."""
        if isinstance(y, Censored):
            raise ValueError("only fit takes censored targets")
        rows = checking.labelled(self.encode(x) if self.schema.tree else x, y, None, None, notes)
        rows = screening.without_gross_targets(rows, notes) if screened else rows
        target = checking.matching_targets(rows, self.targets, self.outputs)
        if impossible := self.impossible_targets(target, map(rows.label, range(len(target)))):
            raise ValueError(f"{impossible[0]}; fit again with support=")
        if self.schema.tree:
            return jax.tree.map(lambda leaf: np.asarray(leaf)[rows.positions], x), target
        return rows.x, target

    def _resized(self, x: Inputs) -> Self:
        """The model for rows of another length, if its network takes them."""
        schema = self.schema.resized(x) if self.method.takes_other_lengths else self.schema
        if schema.shape == self.schema.shape and not schema.tree:
            return self

        predictor = (
            with_layout(self.predictor, schema.tree.layout) if schema.tree else self.predictor
        )
        return dataclasses.replace(self, schema=schema, predictor=predictor)

    def _on_host(self) -> Self:
        """Undoes `jax.device_put`, or a pass through a jitted function."""
        return jax.device_get(self) if isinstance(self.schema.scaling.mean, jax.Array) else self

    def _predict(self, table: Array) -> Predictive:
        return self._from_features(self.schema.features(table))

    def _from_features(self, features: Features) -> Predictive:
        completions = self.schema.completions(features)
        prediction = self._shaped(self.predictor.predict(features, completions))
        if isinstance(self.conformal_scores, conformal.FoldScores):
            folds = self.predictor.predict_folds(features)
            return self.conformal_scores([self._shaped(fold) for fold in folds], prediction)
        return prediction

    def _finished(self, prediction: Predictive, x: Inputs) -> Predictive:
        """With split conformal intervals, and the tie between outputs."""
        if isinstance(self.conformal_scores, conformal.Scores):
            own = self.conformal_column.read(x) if self.conformal_column else {}
            prediction = self.conformal_scores(prediction, **own)
        return Joint(prediction, self.summary.copula) if self.summary.copula else prediction

    def _plain(self) -> Self:
        """On the host, with each margin's own intervals."""
        summary = dataclasses.replace(self.summary, copula=None)
        return type(self)(self._on_host().schema, self._on_host().predictor, summary)

    def _output(self, output: int | str) -> int:
        if isinstance(output, str):
            check_choice("target", output, self.targets)
            return self.targets.index(output)
        return range(self.outputs)[output]

    def _predictor_of(self, output: int | str) -> reasons.Predict:
        """From encoded rows to one output's prediction."""
        model, number = self._plain(), self._output(output)
        return lambda table: model._predict(table)[:, *(() if self.summary.flat else (number,))]

    def _functions(self) -> Functions | None:
        try:
            return self._plain().sample_functions(0, 1)
        except NoDoubtError:
            return None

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
