"""Several networks from different seeds, pooled."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypedDict, Unpack

from jaxuq import methods
from jaxuq.arrays import Array
from jaxuq.data.features import Features
from jaxuq.distributions import Predictive
from jaxuq.errors import check_count
from jaxuq.likelihoods.base import OwnSupport
from jaxuq.methods.base import Fit, Method, Task
from jaxuq.methods.neural.members import Members
from jaxuq.methods.neural.method import NetworkLike, Neural
from jaxuq.methods.neural.presets import Gaussian
from jaxuq.registry import register
from jaxuq.training import Training


class MemberSettings(TypedDict, total=False):
    """Settings that every neural method has."""

    network: NetworkLike
    training: Training


@register("jaxuq.methods.Ensemble")
@dataclasses.dataclass(frozen=True, repr=False, init=False)
class Ensemble(Method[Members]):
    """A deep ensemble (Lakshminarayanan et al. 2017, arXiv:1612.01474): the members' mixture.

    Args:
      member: any neural method, or its name.
      size: how many members.
      **settings: replace the member's own.
    """

    member: Neural = Gaussian()  # noqa: RUF009
    size: int = 5

    pools_folds: ClassVar[bool] = True

    def __init__(
        self,
        member: str | Method[Any] = "log_std",
        size: int = 5,
        **settings: Unpack[MemberSettings],
    ) -> None:
        check_count("size", size)
        member = methods.get(member)
        if isinstance(member, Ensemble):
            size *= member.size
            member = member.member
        if not isinstance(member, Neural):
            raise TypeError(
                f"an ensemble's member must be a neural method, not {member!r}; "
                "methods.Stack pools methods of any kind"
            )
        object.__setattr__(self, "member", dataclasses.replace(member, **settings))
        object.__setattr__(self, "size", size)

    @property
    def widens_outside(self) -> bool:
        return True

    @property
    def support(self) -> OwnSupport | None:
        return self.member.support

    @property
    def is_network(self) -> bool:
        return True

    @property
    def takes_other_lengths(self) -> bool:
        return self.member.takes_other_lengths

    def announce(self) -> None:
        self.member.announce()

    def loadings(self, state: Members, x: Array) -> Array:
        return self.member.loadings(state, x)

    def encode(self, features: Features) -> Array:
        return self.member.encode(features)

    def train(self, task: Task) -> Members:
        return self._all().train(task)

    def predict(self, state: Members, x: Array) -> Predictive:
        return self.member.predict(state, x)

    def holds_rows(self, state: Members) -> bool:
        return self.member.holds_rows(state)

    def cross_fit(self, task: Task) -> Fit[Members]:
        return self._all().cross_fit(task)

    def cross_fit_seeds(self, tasks: Sequence[Task]) -> list[Fit[Members]]:
        return self._all().cross_fit_seeds(tasks)

    def stages(self, task: Task) -> Iterator[Fit[Members]]:
        return self._all().stages(task)

    def classifiers(self) -> list[Method[Any]]:
        return self.member.classifiers()

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return self.member.fold_count(rows, calibrate)

    def _all(self) -> Neural:
        return dataclasses.replace(self.member, members=self.size * self.member.members)
