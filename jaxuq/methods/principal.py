"""Any method, on the principal components of a table with more inputs than rows."""

import dataclasses
from typing import Any

import numpy as np

from jaxuq.arrays import Array, PyTree, flat_rows, matmul, namespace
from jaxuq.data.features import DenseLayout, Features
from jaxuq.distributions import Predictive
from jaxuq.errors import check_count
from jaxuq.methods.base import Details, Fit, Method, Task
from jaxuq.records import record
from jaxuq.registry import register

_NO_INDICATORS = DenseLayout.fit(np.zeros((1, 0), int), np.zeros((1, 0), bool), centred=True)


@record("jaxuq.methods.PrincipalState")
class PrincipalState:
    """Orthonormal directions [inputs, components], a factor on all, and the method's state."""

    basis: Array
    scale: Array
    inner: Any


@register("jaxuq.methods.Principal")
@dataclasses.dataclass(frozen=True, repr=False)
class Principal(Method[PrincipalState]):
    """Gives `method` the leading principal components, with the first scaled to a variance of one.

    Attributes:
      components: how many. None keeps all, with a mean variance of one, and adds a row's distance
        from the span of the training rows; distances to those rows then change by one factor.
    """

    method: Method[Any]
    components: int | None = None

    def __post_init__(self) -> None:
        if self.components is not None:
            check_count("components", self.components)

    def train(self, task: Task) -> PrincipalState:
        axes = self._axes(task.x)
        inner = self.method.train(task.replace(x=self._inputs(axes, task.x)))
        return dataclasses.replace(axes, inner=inner)

    def cross_fit(self, task: Task) -> Fit[PrincipalState]:
        axes = self._axes(task.x)
        fit = self.method.cross_fit(task.replace(x=self._inputs(axes, task.x)))
        final = None if fit.state is None else dataclasses.replace(axes, inner=fit.state)
        folds = [dataclasses.replace(axes, inner=state) for state in fit.fold_states]
        return dataclasses.replace(fit, state=final, fold_states=folds)

    def predict(self, state: PrincipalState, x: Array) -> Predictive:
        return self.method.predict(state.inner, self._inputs(state, x))

    def loadings(self, state: PrincipalState, x: Array) -> Array:
        return self.method.loadings(state.inner, self._inputs(state, x))

    def details(self, state: PrincipalState) -> Details:
        return self.method.details(state.inner)

    def holds_rows(self, state: PrincipalState) -> bool:
        return self.method.holds_rows(state.inner)

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return self.method.fold_count(rows, calibrate)

    def _axes(self, x: np.ndarray) -> PrincipalState:
        _, singular, directions = np.linalg.svd(np.asarray(flat_rows(x), float), False)
        usual = singular[0] if self.components else np.sqrt(np.mean(singular**2))
        scale = np.array(len(x) ** 0.5 / (usual or 1))
        return PrincipalState(directions[: self.components].T.copy(), scale, None)

    def _inputs(self, state: PrincipalState, x: Array) -> PyTree:
        xp, x = namespace(x, state.basis), flat_rows(x)
        numbers = matmul(x, state.basis)
        if self.components is None:
            outside = ((x - matmul(numbers, state.basis.T)) ** 2).sum(1, keepdims=True)
            numbers = xp.concatenate([numbers, xp.sqrt(outside + 1e-20)], axis=1)
        numbers = numbers * xp.asarray(state.scale, numbers.dtype)
        no_gaps, no_codes = xp.zeros(numbers.shape, bool), xp.zeros((x.shape[0], 0), "int32")
        return self.method.encode(Features(numbers, no_gaps, no_codes, _NO_INDICATORS))
