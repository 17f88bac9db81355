"""From trained blocks to a `Model`, with its scores on held-out rows."""

from collections.abc import Sequence

import numpy as np

from jaxuq import calibration, metrics
from jaxuq.arrays import evenly_spaced
from jaxuq.censored_metrics import Censored
from jaxuq.data import outputs
from jaxuq.data.schema import Schema
from jaxuq.distributions import Copula
from jaxuq.model import assembly
from jaxuq.model.cross_fit import CrossFit
from jaxuq.model.learning import Learner
from jaxuq.model.model import Model
from jaxuq.model.predictor import Predictor
from jaxuq.model.shift import Reference
from jaxuq.model.summary import Summary


def model(
    learner: Learner,
    schema: Schema,
    plans: Sequence[outputs.OutputPlan],
    trained: Sequence[assembly.Trained],
) -> Model:
    """One seed's model, scored on the rows that all its fits held out."""
    data, features, main = learner.data, learner.features, trained[0].main
    predictor = Predictor(tuple(each.block for each in trained))
    folds, cross_fit = main.folds[: min(each.fold_count for each in trained)], None
    is_dense, scores = main.task.y.ndim > 2, {}
    if is_dense and (held := main.held_out()):
        block, (raw, scaled, weight) = trained[0].block, held.thinned()
        y = block.target.shift + block.target.factor * scaled
        prediction = block.finish(block.correct(raw), [])
        scores = metrics.summary(prediction, y, sample_weight=weight) | {"rows": len(y)}
    elif folds:
        share = calibration.MOST_ROWS // len(folds)
        wanted = [fold.held[evenly_spaced(len(fold.held), max(1, share))] for fold in folds]
        prediction = predictor.join([each.predict_held(wanted, features) for each in trained])
        rows = np.concatenate(wanted)
        numbers = np.repeat(np.arange(len(folds)), [len(part) for part in wanted])
        if data.bounds:  # The drawn targets are no evidence, so they are not kept.
            truth = Censored(*(bound[rows] for bound in data.bounds))
            scores = metrics.summary(prediction[:, 0], truth, sample_weight=data.weight[rows])
            scores["rows"] = len(rows)
        else:
            cross_fit = CrossFit(
                data.positions[rows], numbers, prediction, data.y[rows], data.weight[rows]
            )
    is_joint = cross_fit is not None and predictor.outputs > 1 and learner.calibrate
    monitored, held_out = trained[0].monitored()
    summary = Summary(
        rows=data.counted_rows,
        targets=data.targets,
        flat=data.flat and not is_dense,
        support=tuple(plan.support for plan in plans),
        scores=cross_fit.scores() if cross_fit else scores,
        details=main.fit.details,
        history=main.fit.history,
        notes=tuple(data.notes),
        reference=Reference.measure(np.asarray(features.dense), monitored.own_folds, held_out),
        cross_fit=cross_fit if main.fitted.method.may_keep_rows else None,
        copula=Copula.fit(cross_fit.prediction, cross_fit.y) if cross_fit and is_joint else None,
        is_censored=data.bounds is not None,
        fingerprints=data.fingerprints if main.fitted.method.may_keep_rows else None,
    )
    return Model(schema, predictor, summary)
