"""jaxuq's side of each speed comparison. Each function prepares, and returns the call to time."""

import tempfile
from collections.abc import Callable
from typing import Any

import jax

import jaxuq
from benchmarks import workloads as w
from jaxuq.cli import shell

Job = Callable[[], str]
_RAW: dict[str, Any] = {"calibrate": False, "scale_inputs": False, "scale_target": False}


def _recipe(epochs: int = w.EPOCHS) -> dict[str, Any]:
    import optax

    training = jaxuq.training.Training(epochs, w.BATCH, optax.adam(w.RATE))
    return {"network": jaxuq.networks.MLP(w.HIDDEN), "training": training}


def _fit(rows: w.Rows, build: Callable[[], Any]) -> Job:
    return lambda: w.mse(jaxuq.fit(*rows[:2], build(), **_RAW).predict(rows.x_test).mean(), rows)


def one_network() -> Job:
    """The concrete recipe."""
    return _fit(w.concrete(), lambda: jaxuq.methods.Gaussian(**_recipe()))


def ensemble() -> Job:
    """Ten members on the concrete recipe."""
    return _fit(w.concrete(), lambda: jaxuq.methods.Ensemble(size=w.MEMBERS, **_recipe()))


def small_network() -> Job:
    """10-20-20-1, batch 20, 1,000 epochs."""
    import optax

    network = jaxuq.networks.MLP((20, 20), jax.nn.tanh, "xavier")
    training = jaxuq.training.Training(1_000, 20, optax.adam(0.01))
    return _fit(w.smooth(1_000), lambda: jaxuq.methods.Point(network=network, training=training))


def mc_dropout() -> Job:
    """Prediction only."""
    method, x = jaxuq.methods.MCDropout(w.DROPOUT, w.PASSES, **_recipe(300)), w.many_rows()
    model = jaxuq.fit(*w.concrete()[:2], method, **_RAW)
    return lambda: f"mean std {model.predict(x).stddev().mean():.3f}"


def gp(rows: int | None = None) -> Job:
    """Matérn 5/2 with a length scale for each input."""
    x, y = w.smooth(rows)[:2] if rows else w.whole_concrete()
    y = (y - y.mean()) / y.std()
    return lambda: f"LML {jaxuq.fit(x, y, 'gp', **_RAW).details['log_marginal_likelihood']:.2f}"


def study() -> Job:
    """The five published methods, one seed, with the runner's tables and plots."""
    from jaxuq_experiments.run import Config, run

    shell.collect_rarely()  # As the command does; its compilation cache stays off.

    def job() -> str:
        names = ("point", "log_std", "log_var", "mc_dropout", "ppo")
        with tempfile.TemporaryDirectory() as out:
            results = run(
                Config(study="concrete", out=out, seeds=1, methods=names, dropout_rate=w.DROPOUT)
            )
        return f"MSE {results['test_mse'].mean():.4f}"

    return job


def default_fit(name: str) -> Job:
    """`fit` with nothing set."""
    rows = w.uci(name)
    return lambda: (
        f"NLL {jaxuq.metrics.nll(jaxuq.fit(*rows[:2]).predict(rows.x_test), rows.y_test):.2f}"
    )
