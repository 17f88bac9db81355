"""Small problems and quick settings, shared so that tests reuse compiled programs."""

import contextlib
import functools
import subprocess
import sys
from pathlib import Path

import jax
import optax

import jaxuq
from jaxuq import methods
from jaxuq.networks import MLP
from jaxuq.testing import toy_problem as problem
from jaxuq.training import Training

HERE = str(Path(__file__).parent)
NETWORK = MLP((24, 24), jax.nn.silu)
NEURAL = ("point", "log_std", "log_var", "student_t", "mc_dropout", "evidential", "ppo")
NEURAL += ("ensemble", "laplace", "quantiles")
SAMPLERS = {"swag": {"draws": 6}, "variational": {"draws": 6, "steps": 300}}
SAMPLERS["mcmc"] = {
    "draws": 3,
    "warmup": 25,
    "thinning": 2,
    "members": 2,
    "network": MLP((8,), jax.nn.silu),
}


def recipe(epochs=60, **settings):
    return Training(epochs, 32, optax.adam(5e-3), **settings)


def quick(name, epochs=60, **settings):
    if name in (*NEURAL, *SAMPLERS):
        usual = {"network": NETWORK, "training": recipe(epochs)} | SAMPLERS.get(name, {})
        return methods.get(name, **(usual | settings))
    if name == "deep_kernel":
        return methods.DeepKernel(4, 48, network=NETWORK, training=recipe(20), **settings)
    if name == "neighbors":
        return methods.Neighbors(8, training=Training(batch_size=160, max_steps=150), **settings)
    small = {"auto": {"effort": 0.05}, "sparse_gp": {"inducing": 60}}
    return methods.get(name, **small.get(name, {}), **settings)


@functools.cache
def fitted(name):
    return jaxuq.fit(*problem(), quick(name))


@contextlib.contextmanager
def counting_compiles():
    events = []

    def listen(name, *_, **__):
        if name.endswith("backend_compile_duration"):
            events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    seen = []
    yield seen
    seen += events


def python(script, *arguments, **options):
    """Runs a script in a fresh process that can import these helpers."""
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {HERE!r})\n{script}"]
    done = subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
