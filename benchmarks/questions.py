"""Seconds for each question about a fitted model, beside a prediction of the same rows.

python -m benchmarks.questions
"""

import timeit
from collections.abc import Callable

import numpy as np
import pandas as pd

import jaxuq
from benchmarks.scale import table

_TRAINING_ROWS = 1_000


def calls(
    model: jaxuq.Model, pair: jaxuq.Model, frame: pd.DataFrame
) -> dict[str, Callable[[], object]]:
    """What to time on a frame with the columns y and group; `pair` has two outputs."""
    plus = model.conformalize()
    return {
        "predict and interval": lambda: model.predict(frame).interval(),
        "total": lambda: model.total(frame),
        "importance": lambda: model.importance(frame),
        "effect": lambda: model.effect(frame, "x0"),
        "conformalize by group": lambda: model.conformalize(frame, by="group"),
        "CV+ intervals": lambda: plus.predict(frame).interval(),
        "a stream": lambda: model.adaptive().run(model.predict(frame), frame["y"]),
        "a sum of two outputs": lambda: pair.predict(frame).combine([1, 1]).interval(),  # type: ignore[attr-defined]
    }


def run() -> None:
    """Prints a column for each size, after a call that compiles."""
    x, y = table(f"{_TRAINING_ROWS + 100_000}x10")
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    model = jaxuq.fit(rows[:_TRAINING_ROWS], "y", "ensemble")
    pair = jaxuq.fit(rows[:_TRAINING_ROWS], ["y", "x9"], "linear")
    rows = rows[_TRAINING_ROWS:].assign(group=np.arange(100_000) % 20)
    for call in calls(model, pair, rows[:2_000]).values():
        call()
    seconds = {
        size: {
            name: timeit.timeit(call, number=1)
            for name, call in calls(model, pair, rows[:size]).items()
        }
        for size in (1_000, 100_000)
    }
    print(pd.DataFrame(seconds).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    run()
