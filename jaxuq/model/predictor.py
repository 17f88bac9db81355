"""From features to a calibrated distribution in the target's units."""

from typing import Any

from jaxuq.calibration import Calibration
from jaxuq.data.features import Features
from jaxuq.data.target import TargetScaling
from jaxuq.distributions import Predictive
from jaxuq.methods.base import Fitted
from jaxuq.records import record


@record("jaxuq.Predictor")
class Predictor:
    """A fitted method, its calibration if it has one, and the target's scaling."""

    fitted: Fitted[Any]
    calibration: Calibration | None
    target: TargetScaling

    def predict(self, features: Features) -> Predictive:
        """The prediction [n, outputs]."""
        return self.target.undo(self.scaled(features))

    def scaled(self, features: Features) -> Predictive:
        """The prediction of the scaled target."""
        return self.correct(self.fitted.predict(features))

    def scaled_folds(self, features: Features) -> list[Predictive]:
        """Each fold's prediction of the scaled target."""
        return [self.correct(raw) for raw in self.fitted.predict_folds(features)]

    def correct(self, raw: Predictive) -> Predictive:
        """Applies the calibration."""
        return self.calibration(raw) if self.calibration else raw
