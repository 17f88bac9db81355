"""Each command's arguments and flags, with the checks that need no table."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from jaxuq import methods
from jaxuq.cli.shell import flag
from jaxuq.errors import check_choice, check_count, check_fraction, check_positive
from jaxuq.files import PathLike, check_writable

_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_CENSORED = "A column that is 1 or right where the true target is higher, or left where lower."


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Reading:
    sheet: str | None = flag(None, "The workbook's sheet, if several hold tables.")
    header: bool | None = flag(None, "Whether the first row holds names; detected by default.")
    decimal: str | None = flag(None, "The decimal mark, . or , where the numbers do not show it.")
    dates: str | None = flag(None, "day_first or month_first, where the dates do not show it.")
    delimiter: str | None = flag(None, "One character, tab or space; detected by default.")
    skip_rows: int = flag(0, "Lines to skip at the top of the file.")
    missing: tuple[str, ...] = flag((), "Further marks for a missing value, such as -200,***.")

    def reading(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(_Reading)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Learning(_Reading):
    table: str
    target: tuple[str, ...] = flag(..., "The column to predict, or several with commas between.")
    ignore: tuple[str, ...] = flag((), "Columns to leave out.")
    categorical: tuple[str, ...] = flag((), "Columns to read as categories, even if numbers.")
    weight: str | None = flag(None, "A column of sample weights.")
    groups: str | None = flag(None, "A column that marks related rows, to hold out together.")
    time_ordered: bool = flag(
        False, "Validate on the latest rows, by the date column or the order."
    )
    time_column: str | None = flag(None, "The same, by this column.")
    support: str | None = flag(None, "real, positive, count or LOW,HIGH; inferred by default.")
    effort: float = flag(1.0, "For auto: more trades time for quality.")
    keep_rows: bool = flag(
        True, "For auto: --nokeep_rows gives a model that holds no training row."
    )
    seed: int = flag(0, "On a CPU, one seed gives one result.")

    def __post_init__(self) -> None:
        check_positive("--effort", self.effort)
        check_count("--seed", self.seed, minimum=0)
        self.possible_targets()

    def possible_targets(self) -> Any:
        """`--support`, as `fit` takes it."""
        if self.support in (None, "real", "positive", "count"):
            return self.support
        try:
            low, high = map(float, str(self.support).strip("()[] ").split(","))
        except ValueError:
            raise ValueError(
                f"--support must be real, positive, count or LOW,HIGH; got {self.support!r}"
            ) from None
        return low, high

    def build(self, name: str) -> Any:
        own = {"effort": self.effort, "keep_rows": self.keep_rows} if name == "auto" else {}
        return methods.get(name, **own)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit(_Learning):
    """Fits a model to a table, saves it, and prints its scores on held-out rows."""

    out: str = flag(..., "The model file to write.")
    method: str = flag("auto", f"One of {', '.join(methods.NAMES)}.")
    checkpoint_dir: str | None = flag(None, "A folder for progress; the same command resumes.")
    censored: str | None = flag(None, _CENSORED)
    stream: bool = flag(
        False, "Read Parquet in batches, for a table past memory; a folder always is."
    )
    verbose: bool = flag(False, "Also print what the method chose, such as its parts' weights.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, methods.NAMES)
        if not self.keep_rows and self.method != "auto":
            raise ValueError("--nokeep_rows applies only to --method=auto")
        _check_output(self.out, self.table)
        if self.is_streamed:
            for name in ("censored", *(name for name in self.reading() if name != "missing")):
                if getattr(self, name) not in (None, 0) or getattr(self, name) is False:
                    raise ValueError(f"--{name} does not apply to streamed Parquet files")

    @property
    def is_streamed(self) -> bool:
        """Whether the table is read in batches."""
        return self.stream or Path(self.table).is_dir()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compare(_Learning):
    """Cross-validates methods on shared folds, and writes results.csv and report.html."""

    out: str = flag(..., "The folder to write.")
    methods: tuple[str, ...] | None = flag(None, "Names with commas between; linear is added.")
    folds: int = flag(5, "How many folds.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("--folds", self.folds, minimum=2)
        for name in self.methods or ():
            check_choice("method", name, methods.NAMES)
        _check_output(os.devnull, self.table)
        Path(self.out).mkdir(parents=True, exist_ok=True)
        for name in ("results.csv", "report.html"):
            _check_output(Path(self.out, name), self.table)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluate(_Reading):
    """Scores a model on a table that holds the target, and checks the table for drift."""

    model: str
    table: str
    target: tuple[str, ...] = flag((), "The target's columns, if named otherwise than in training.")
    censored: str | None = flag(None, _CENSORED)
    coverage: float = flag(0.9, "The share of targets that an interval should hold.")

    def __post_init__(self) -> None:
        check_fraction("--coverage", self.coverage)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predict(_Reading):
    """Adds mean, std, aleatoric_std, epistemic_std, lower, upper and unfamiliar to a table."""

    model: str
    table: str
    out: str | None = flag(None, "The CSV file to write; standard output by default.")
    coverage: float = flag(0.9, "The share of targets that an interval should hold.")
    quantiles: tuple[str, ...] = flag((), "Levels such as 0.1,0.5, which add q0.1 and q0.5.")
    above: tuple[str, ...] = flag((), "Thresholds such as 100, which adds p_above_100.")
    adaptive: bool = flag(False, "Rows are in time order, and intervals follow the earlier misses.")
    total: bool = flag(False, "Also print the sum over all rows, with its interval.")

    def __post_init__(self) -> None:
        for name in ("quantiles", "above"):
            for text in getattr(self, name):
                # 1,000 would otherwise be the two thresholds 1 and 000.
                if not _NUMBER.fullmatch(text):
                    raise ValueError(
                        f"--{name} takes plain numbers with commas between; got {text!r}"
                    )
        for text in self.quantiles:
            check_fraction("each of --quantiles", float(text))
        check_fraction("--coverage", self.coverage)
        if self.out is not None:
            if Path(self.out).suffix.lower() in (
                ".xls",
                ".xlsx",
                ".parquet",
                ".zip",
                ".dta",
                ".jsonl",
            ):
                raise ValueError(f"--out is written as CSV, so {self.out} would not open; use .csv")
            _check_output(self.out, self.table, self.model)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conformalize(_Reading):
    """Gives a model's intervals a guarantee: from a table of new rows, or else by CV+."""

    model: str
    table: str | None = None
    out: str = flag(..., "The model file to write.")
    by: str | None = flag(None, "A column of labels, within each of which the guarantee holds.")
    weight: str | None = flag(None, "A column of density ratios, for a shift in the inputs.")

    def __post_init__(self) -> None:
        if self.table is None and (self.by or self.weight):
            raise ValueError("--by and --weight need a table of new rows")
        _check_output(self.out, *filter(None, (self.model, self.table)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report(_Reading):
    """Writes a page on a saved model; a table adds what matters, and scores by group and date."""

    model: str
    table: str | None = None
    out: str = flag(..., "The HTML file to write.")
    by: str | None = flag(None, "A column to group the scores by.")

    def __post_init__(self) -> None:
        _check_output(self.out, *filter(None, (self.model, self.table)))


def _check_output(out: PathLike, *sources: str) -> None:
    for source in (Path(source) for source in sources if source != "-"):
        if source.stat() and source.is_file() and Path(out).exists() and source.samefile(out):
            raise ValueError(f"--out would overwrite {source}; choose another name")
    check_writable(out)
