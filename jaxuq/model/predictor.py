"""From features to a calibrated distribution of the target's own values."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxuq.arrays import Array, flat_rows, namespace
from jaxuq.calibration import Calibration
from jaxuq.data.features import Features
from jaxuq.data.imputation import Completions
from jaxuq.data.target import TargetScaling
from jaxuq.distributions import PointMass, Predictive
from jaxuq.distributions.location_scale import add_variance
from jaxuq.methods.base import Fitted
from jaxuq.model import epistemic
from jaxuq.model.correction import Correction
from jaxuq.model.extrapolation import Extrapolation
from jaxuq.model.hurdle import Hurdle
from jaxuq.model.matches import Matches
from jaxuq.model.shaping import Shaping
from jaxuq.packing import TreeLayout
from jaxuq.records import record, static


class Averages(NamedTuple):
    """Over a row's completions: the mean and total variance, and each hurdle's probability."""

    mean: Array
    variance: Array
    probabilities: list[Array]


@record("jaxuq.Update")
class Update:
    """The rows that came after training, their loadings' waves, and what each output learned."""

    features: Features
    y: Array
    waves: Array
    corrections: tuple[Correction | None, ...]


@record("jaxuq.Block")
class Block:
    """Outputs that were learned together, from the same rows.

    Attributes:
      fitted: the method.
      calibration: of its predictions, or None.
      target: the scaling of what it saw.
      shapings: for each output, the way on to the target's own values.
      hurdles: for a block of one output, the values that have classifiers; each is conditional on
        missing those before it.
      outputs: their numbers in the model.
      extrapolation: widens rows outside the training range, or None.
      matches: for a block of one discrete output whose rows recur, or None.
      update: from `Model.update`, or None.
    """

    fitted: Fitted[Any]
    calibration: Calibration | None
    target: TargetScaling
    shapings: tuple[Shaping, ...]
    hurdles: tuple[Hurdle, ...]
    outputs: tuple[int, ...] = static()
    extrapolation: Extrapolation | None = None
    matches: Matches | None = None
    update: Update | None = None

    def predict(self, features: Features, completions: Completions | None) -> Predictive:
        """The prediction [n, outputs], wider for rows that lack an input which training had."""
        scaled, probabilities = self.latent(features, completions)
        if self.update:
            scaled = self.updated(features, scaled, self.update.waves)[0]
        prediction = self.finish(scaled, probabilities)
        return self.matches(prediction, features) if self.matches else prediction

    def latent(
        self, features: Features, completions: Completions | None
    ) -> tuple[Predictive, list[Array]]:
        """The prediction on the method's scale before any update, and the hurdles' shares."""
        scaled = self.scaled(features)
        probabilities = [hurdle.probability(features) for hurdle in self.hurdles]
        if completions is not None:
            mean, aleatoric, epistemic = scaled.moments()
            own = Averages(mean, aleatoric + epistemic, probabilities)
            true = completions.replace(own, self._average)
            xp, excess = namespace(mean), true.variance - own.variance
            # Filled with means, a row may have seemed stranger than any of its completions is.
            factor = xp.sqrt(1 + xp.minimum(excess, 0) / own.variance)
            scaled = scaled.spread_members(factor).stretch(factor).affine(true.mean - mean, 1.0)
            scaled = add_variance(scaled, aleatoric=xp.maximum(excess, 0))
            probabilities = true.probabilities
        if self.extrapolation:
            scaled = self.extrapolation(scaled, features)
        return scaled, probabilities

    def loadings(self, features: Features, latent: Predictive, waves: Array) -> Array:
        """Those of the `latent` prediction; see `epistemic`."""
        return epistemic.loadings(self.fitted, self.calibration, features, latent, waves)

    def updated(
        self, features: Features, latent: Predictive, waves: Array
    ) -> tuple[Predictive, Array]:
        """The `latent` prediction and its loadings, after any update."""
        if not self.update:
            return latent, self.loadings(features, latent, waves)
        prior, x = self.loadings(features, latent, self.update.waves), flat_rows(features.dense)
        xp, (_, noise, before), moves, each = namespace(prior), latent.moments(), [], []
        for output, correct in enumerate(self.update.corrections):
            own, std = prior[:, output], (noise + before)[:, output] ** 0.5
            move, own = correct(x, own, std) if correct else (0 * std, own)
            moves.append(move)
            each.append(own)
        widest = max(own.shape[1] for own in each)
        loadings = xp.stack([xp.pad(a, ((0, 0), (0, widest - a.shape[1]))) for a in each], 1)
        after = (loadings**2).sum(-1)
        factor = xp.sqrt(xp.minimum(after / (before + 1e-30), 1) + 1e-30)
        narrowed = Calibration(1.0, factor, 0.0, 0.0)(latent).affine(xp.stack(moves, 1), 1.0)
        return add_variance(narrowed, epistemic=xp.maximum(after - before, 0)), loadings

    @property
    def bounds(self) -> tuple[list[float], list[float]]:
        """Each output's least and greatest possible values."""
        masses = [hurdle.value for hurdle in self.hurdles]
        supports = [shaping.support for shaping in self.shapings]
        return [min([s.low, *masses]) for s in supports], [max([s.high, *masses]) for s in supports]

    def scaled(self, features: Features) -> Predictive:
        """The calibrated prediction, on the scale that the method saw."""
        return self.correct(self.fitted.predict(features))

    def correct(self, raw: Predictive) -> Predictive:
        """Applies the calibration."""
        return self.calibration(raw) if self.calibration else raw

    def finish(self, scaled: Predictive, probabilities: Sequence[Array]) -> Predictive:
        """From a calibrated prediction and the hurdles' probabilities to the target's values."""
        prediction = self.target.undo(scaled)
        if len(self.shapings) == 1:
            prediction = self.shapings[0](prediction)
        elif not all(shaping.changes_nothing for shaping in self.shapings):
            shaped = [s(prediction[:, i : i + 1]) for i, s in enumerate(self.shapings)]
            prediction = Predictive.concatenate(shaped, axis=1)
        for hurdle, probability in reversed(list(zip(self.hurdles, probabilities, strict=True))):
            prediction = PointMass(prediction, hurdle.value + 0 * probability, probability)
        return prediction

    def _average(self, completed: Features, draws: int) -> Averages:
        def by_draw(values: Array) -> Array:
            return values.reshape(values.shape[0] // draws, draws, values.shape[1])

        means, aleatoric, epistemic = map(by_draw, self.scaled(completed).moments())
        variance = (aleatoric + epistemic).mean(1) + means.var(1, ddof=1)
        probabilities = [by_draw(hurdle.probability(completed)).mean(1) for hurdle in self.hurdles]
        return Averages(means.mean(1), variance, probabilities)


@record("jaxuq.Predictor")
class Predictor:
    """All outputs. The first block is the one with the most rows."""

    blocks: tuple[Block, ...]

    @property
    def outputs(self) -> int:
        """How many there are."""
        return sum(len(block.outputs) for block in self.blocks)

    @property
    def holds_rows(self) -> bool:
        """Whether training rows can be read from it."""
        nodes = jax.tree.leaves(self, is_leaf=lambda node: isinstance(node, Fitted))
        if any(block.matches or block.update for block in self.blocks):
            return True
        return any(node.holds_rows for node in nodes if isinstance(node, Fitted))

    def predict(self, features: Features, completions: Completions | None = None) -> Predictive:
        """The prediction [n, outputs]."""
        return self.join([block.predict(features, completions) for block in self.blocks])

    def predict_folds(self, features: Features) -> list[Predictive]:
        """Each fold's prediction [n, outputs]."""
        by_block = []
        for block in self.blocks:
            probabilities = [hurdle.probability(features) for hurdle in block.hurdles]
            folds = block.fitted.predict_folds(features)
            by_block.append([block.finish(block.correct(raw), probabilities) for raw in folds])
        count = max(map(len, by_block))
        return [self.join([folds[k % len(folds)] for folds in by_block]) for k in range(count)]

    @property
    def order(self) -> np.ndarray:
        """Where each output lies among those of all blocks, side by side."""
        return np.argsort([output for block in self.blocks for output in block.outputs])

    def join(self, by_block: Sequence[Predictive]) -> Predictive:
        """The blocks' predictions side by side, in the outputs' order."""
        if len(by_block) == 1:
            return by_block[0]
        return Predictive.concatenate(by_block, axis=1)[:, self.order]

    def monitored(self, features: Features, by_fold: bool) -> list[Predictive]:
        """What the shift check ranks: predictions of the fit that saw the most rows."""
        block = self.blocks[0]
        fitted = block.hurdles[0].classifiers[0] if block.hurdles else block.fitted
        raw = fitted.predict_folds(features) if by_fold else [fitted.predict(features)]
        return raw if block.hurdles else [block.correct(each) for each in raw]


def with_layout(predictor: Predictor, layout: TreeLayout) -> Predictor:
    """The predictor, with each network that takes a tree of inputs set to this layout."""

    def change(node: Any) -> Any:
        if not getattr(getattr(node, "architecture", None), "layout", None):
            return node
        architecture = dataclasses.replace(node.architecture, layout=layout)
        return dataclasses.replace(node, architecture=architecture)

    return jax.tree.map(change, predictor, is_leaf=lambda node: hasattr(node, "architecture"))
