"""How a file wrote its numbers and dates, carried along with the frame that was read from it."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

_KEY = "jaxuq"


class Conventions(NamedTuple):
    """What the reader decided.

    Attributes:
      marks: the decimal mark of each column whose numbers have one.
      guessed: the columns with the likes of 1.250 that the file's own marks do not settle.
      usual_mark: the mark of the file as a whole, if it has one.
      day_first: the order of dates, if an option gave it.
      missing: the marks for a missing value that an option gave.
    """

    marks: dict[str, str]
    guessed: list[str]
    usual_mark: str | None = None
    day_first: bool | None = None
    missing: Sequence[str] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Conventions":
        """Those of a frame; empty unless it came from `jaxuq.tables`."""
        return cls(*json.loads(frame.attrs[_KEY])) if _KEY in frame.attrs else cls({}, [])

    def attach(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Notes them in the frame, as text, which pandas can copy cheaply and save."""
        frame.attrs[_KEY] = json.dumps(self)
        return frame

    def check(self, name: str, trained: str | None) -> None:
        """Raises a ValueError if a column's numbers would differ under training's mark."""
        if trained and self.marks.get(name, trained) != trained and name in self.guessed:
            raise ValueError(
                f"column {name!r} was read with the decimal mark {self.marks[name]!r}, but "
                f"training had {trained!r}; say which this table has (--decimal, or decimal=)"
            )
