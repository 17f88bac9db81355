"""The contract that every method keeps, as a test for your own."""

import copy
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from jaxuq import methods, metrics
from jaxuq.arrays import Array
from jaxuq.methods.base import Method
from jaxuq.model.fitting import fit
from jaxuq.model.model import Model, load
from jaxuq.storage.codec import Encoder

_TRAINING_ROWS, _TEST_ROWS = 300, 1_500
_STEP = 0.001  # For a finite difference.


def toy_problem(rows: int = _TRAINING_ROWS, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """y = 2 sin x₀ + x₂ + noise that grows with x₁; x is [rows, 3]. The noise's RMS is 0.32."""
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (rows, 3))
    noise = (0.1 + 0.1 * (x[:, 1] + 2)) * random.normal(size=rows)
    return x, 2 * np.sin(x[:, 0]) + x[:, 2] + noise


class Subject(NamedTuple):
    """A method's fit to `toy_problem()`, and fresh rows."""

    model: Model
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, method: str | Method[Any]) -> "Subject":
        """Fits the method."""
        return cls(fit(*toy_problem(), method), *toy_problem(_TEST_ROWS, seed=1))


def check_method(method: str | Method[Any]) -> None:
    """Fits the method to a small problem, and raises an AssertionError at the first broken rule.

    The rules are the functions in `CHECKS`. To test a likelihood or a kernel, pass
    `methods.Neural(likelihood=...)` or `methods.GP(kernel)`.
    """
    subject = Subject.of(methods.get(method))
    for check in CHECKS:
        try:
            check(subject)
        except Exception as error:
            raise AssertionError(f"{method!r} breaks a rule: {check.__doc__}\n{error}") from error


def check_intervals(subject: Subject) -> None:
    """It predicts no worse than the mean, and its 90% intervals cover 85 to 95% of fresh rows."""
    model, x, y = subject
    p = model.predict(x)
    np.testing.assert_equal(p.shape, y.shape)
    np.testing.assert_array_less(metrics.rmse(p, y), 1.05 * y.std())
    np.testing.assert_allclose(metrics.coverage(p, y), 0.9, atol=0.05)


def check_distribution(subject: Subject) -> None:
    """The variances are positive, and the cdf inverts the quantiles."""
    p = subject.model.predict(subject.x[:50])
    np.testing.assert_array_less(0, p.aleatoric_variance())
    np.testing.assert_array_less(-1e-300, p.epistemic_variance())
    np.testing.assert_allclose(p.cdf(p.quantile(0.3)), 0.3, atol=1e-4)


def check_rows_are_independent(subject: Subject) -> None:
    """A row's prediction does not depend on the rows beside it, and there may be none."""
    model, x, _ = subject
    together, alone = model.predict(x)[7:8], model.predict(x[7:8])
    np.testing.assert_allclose(alone.mean(), together.mean(), atol=1e-5)
    np.testing.assert_allclose(alone.stddev(), together.stddev(), rtol=1e-4)
    np.testing.assert_equal(model.predict(x[:0]).mean().shape, (0,))


def check_seed(subject: Subject) -> None:
    """One seed gives one result."""
    _assert_same(fit(*toy_problem(), subject.model.method), subject)


def check_pure_function(subject: Subject) -> None:
    """Under jit, vmap and grad, with the model as an argument, `apply` agrees with `predict`."""
    model, rows = subject.model, subject.x[:4]

    def traced(model: Model, row: jax.Array) -> jax.Array:
        p = model.apply(row)
        return jnp.asarray(p.mean() + p.stddev())

    def on_host(x: np.ndarray) -> np.ndarray:
        p = model.predict(x)
        return np.asarray(p.mean() + p.stddev())

    program = jax.jit(jax.vmap(jax.value_and_grad(traced, argnums=1), (None, 0)))
    values, slopes = program(model, jnp.asarray(rows))
    np.testing.assert_allclose(values, on_host(rows), atol=1e-3)
    np.testing.assert_allclose(slopes[:, 0], numerical_slope(on_host, rows), atol=0.03)


def numerical_slope(function: Callable[[np.ndarray], Array], rows: np.ndarray) -> np.ndarray:
    """The slope [n] along the first input of rows [n, d], as the median of six differences.

    The median passes over a jump, as where a row's neighbours or leaves change.
    """
    step = _STEP * np.eye(rows.shape[1])[0]
    values = [function(rows + count * step) for count in range(-3, 4)]
    return np.median(np.diff(values, axis=0), axis=0) / _STEP


def check_export(subject: Subject) -> None:
    """It exports for any batch size: use `x.shape[0]`, not `len(x)`."""
    model, rows = subject.model, subject.x[:5]
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), jnp.float32)
    exported = jax.export.export(jax.jit(lambda x: model.apply(x).interval()))(shape)
    interval = exported.call(jnp.asarray(rows, jnp.float32))
    np.testing.assert_allclose(interval, model.predict(rows).interval(), atol=1e-3)


def check_saving(subject: Subject) -> None:
    """A saved, pickled or copied model predicts exactly the same."""
    encoder = Encoder()
    encoder.encode(subject.model)
    with tempfile.TemporaryDirectory() as folder:
        subject.model.save(path := Path(folder, "model.jaxuq"))
        _assert_same(load(path, network=encoder.networks), subject)
    _assert_same(pickle.loads(pickle.dumps(subject.model)), subject)
    _assert_same(copy.deepcopy(subject.model), subject)


def check_several_outputs(subject: Subject) -> None:
    """Each of several outputs is predicted in its own units."""
    x, y = toy_problem()
    p = fit(x, np.c_[y, 5000 - 1000 * y], subject.model.method).predict(subject.x)
    np.testing.assert_equal(p.shape, (_TEST_ROWS, 2))
    errors = [metrics.rmse(p[:, 0], subject.y), metrics.rmse(p[:, 1], 5000 - 1000 * subject.y)]
    alone = metrics.rmse(subject.model.predict(subject.x), subject.y)
    np.testing.assert_array_less(errors, 1.5 * alone * np.array([1, 1000]))
    ratio = np.median(p.stddev()[:, 1] / p.stddev()[:, 0])
    np.testing.assert_allclose(np.log(ratio), np.log(1000), atol=np.log(2))


CHECKS: tuple[Callable[[Subject], None], ...] = (
    check_intervals,
    check_distribution,
    check_rows_are_independent,
    check_seed,
    check_pure_function,
    check_export,
    check_saving,
    check_several_outputs,
)


def _assert_same(model: Model, subject: Subject) -> None:
    rows = subject.x[:50]
    np.testing.assert_array_equal(
        model.predict(rows).interval(), subject.model.predict(rows).interval()
    )
