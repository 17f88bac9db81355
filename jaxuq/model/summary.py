"""The facts that a model keeps beside its predictor."""

import dataclasses

import numpy as np

from jaxuq.data.copies import Fingerprints
from jaxuq.data.support import Support
from jaxuq.distributions import Copula
from jaxuq.methods.base import Details
from jaxuq.model.cross_fit import CrossFit
from jaxuq.model.shift import Reference
from jaxuq.registry import register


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
    copula: Copula | None = None
    is_censored: bool = False
