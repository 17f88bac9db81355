"""Weighs several methods' predictions by how well they do on held-out rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuq._special import namespace
from jaxuq.predictive import Predictive

_LOGIT_PRIOR = 2.5  # Standard deviation.
_FIRM_BELOW_ROWS = 400  # Scores on fewer rows mislead more than their likelihood admits.


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """A mixture of parts, with weights ∝ exp(logit) / σ^focus for each row and output.

    Attributes:
      logits: [parts, outputs].
      usual: each part's usual log σ, [parts, outputs], against which a row's is measured.
      focus: how much a part gains on the rows where it is surer than usual, [outputs].
      spread: the factor on the distances between the parts' means, [outputs].
      width: the factor on every component's scale, [outputs].
    """

    logits: Any
    usual: Any
    focus: Any
    spread: Any
    width: Any

    @classmethod
    def fit(cls, parts: Sequence[Predictive], y: Any, weight: Any, favour: Any) -> "Stack":
        """From calibrated predictions of held-out rows [n, outputs], with weights of mean one.

        `favour` [parts] holds the logits that few rows should not overrule.
        """
        columns = range(y.shape[1])
        each = [_fit_output([p[:, i] for p in parts], y[:, i], weight, favour) for i in columns]
        return cls(*(np.stack(field, axis=-1) for field in zip(*each, strict=True)))

    def shares(self) -> np.ndarray:
        """Each part's weight on a usual row, [parts, outputs]."""
        return _softmax(self.logits)

    def keep(self, parts: np.ndarray) -> "Stack":
        """The stack of only the parts with these numbers."""
        return dataclasses.replace(self, logits=self.logits[parts], usual=self.usual[parts])

    def apply(self, parts: Sequence[Predictive], moments: Any = None) -> Predictive:
        """The pooled prediction."""
        means, log_stds = moments or _moments(parts)
        xp = namespace(means)
        # Bounded, so that far from the data a part cannot win by failing to grow less sure.
        sureness = xp.clip(self.usual[:, None] - log_stds, 0, None)
        weights = _softmax(self.logits[:, None] + self.focus * sureness)
        moves = (1 - self.spread) * ((weights * means).sum(0) - means)
        width = np.asarray(self.width)[..., None]
        moved = [
            part.replace(loc=part.loc + move[..., None], scale=width * part.scale)
            for part, move in zip(parts, moves, strict=True)
        ]
        return Predictive.mixture(moved, list(weights))


def _fit_output(parts: list[Predictive], y: Any, weight: Any, favour: Any) -> tuple[Any, ...]:
    from scipy import optimize

    moments = _moments(parts)
    usual, firmness = moments[1].mean(1), 1 + _FIRM_BELOW_ROWS / len(y)

    def decode(free: np.ndarray) -> Stack:
        return Stack(favour + _LOGIT_PRIOR * free[3:], usual, free[0], free[1], np.exp(free[2]))

    def loss(free: np.ndarray) -> float:
        pooled = decode(free).apply(parts, moments)
        # The likelihood alone would trade away the mean's accuracy on the hardest rows.
        accuracy = np.log(weight @ (pooled.mean() - y) ** 2 + 1e-30) / 2
        prior = free[0] ** 2 + 4 * (free[1] - 1) ** 2 + free[3:] @ free[3:]
        return accuracy + (firmness * prior / 2 - weight @ pooled.log_prob(y)) / len(y)

    alone = np.array([weight @ part.log_prob(y) for part in parts]) / len(y)
    start = np.r_[0.5, 1, -0.1, np.maximum(2 * (alone - alone.max()), -1) + 0.5]
    bounds = [(0, 3), (0.3, 1), (-1, 0.5)] + [(-3, 3)] * len(parts)
    found = optimize.minimize(loss, start, bounds=bounds, tol=2e-5, options={"maxiter": 30})
    return tuple(vars(decode(found.x)).values())


def _moments(parts: Sequence[Predictive]) -> tuple[Any, Any]:
    xp = namespace(parts[0].loc)
    return xp.stack([p.mean() for p in parts]), xp.log(xp.stack([p.variance() for p in parts])) / 2


def _softmax(logits: Any) -> Any:
    weights = namespace(logits).exp(logits - logits.max(0))
    return weights / weights.sum(0)
