"""What training decided about one column of a table."""

import dataclasses
from typing import Literal

from jaxuq.errors import check_choice
from jaxuq.registry import register

Kind = Literal["number", "flag", "date", "category"]


@register("jaxuq.Column")
@dataclasses.dataclass(frozen=True)
class Column:
    """How one column is read.

    Attributes:
      name: as in training.
      kind: "number", "flag" (yes or no), "date" or "category".
      levels: a category's labels, the most frequent first; a label's code is its position.
      cycles: a date's periods in days; each adds a sine and a cosine.
      day_first: how training wrote 01/02/2024, for later tables that do not show it.
      decimal: likewise the decimal mark, if training's text showed one.
      unit: the text after each of its numbers, such as "km".
      clock: whether its dates are times of day.
      missing: further marks that stand for a missing value.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    cycles: tuple[float, ...] = ()
    day_first: bool | None = None
    decimal: str | None = None
    unit: str | None = None
    clock: bool = False
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("kind of column", self.kind, ("number", "flag", "date", "category"))

    @property
    def width(self) -> int:
        """How many numbers stand for it in `Model.encode`."""
        return 1 + 2 * len(self.cycles)
