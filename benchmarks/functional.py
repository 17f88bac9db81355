"""`functional.ensemble` beside the plain vmap that it wraps.

python -m benchmarks.functional
"""

import timeit

import jax
import jax.numpy as jnp

from jaxuq import Predictive, functional

_MEMBERS, _INPUTS, _WIDTH = 10, 10, 64


def network(params: list[jax.Array], x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One member's means and standard deviations."""
    raw = jnp.tanh(jnp.tanh(x @ params[0]) @ params[1]) @ params[2]
    return raw[:, 0], jnp.exp(raw[:, 1])


@jax.jit
def plain(members: list[jax.Array], x: jax.Array) -> object:
    """The pooled mean and variance, by hand."""
    means, stds = jax.vmap(network, (0, None))(members, x)
    return means.mean(0), means.var(0) + (stds**2).mean(0)


@jax.jit
def ours(members: list[jax.Array], x: jax.Array) -> object:
    """The same from a `Predictive`."""
    p = functional.ensemble(lambda params, x: Predictive.normal(*network(params, x)), members, x)
    return p.mean(), p.variance()


def run() -> None:
    """Prints the best of several alternating calls, in milliseconds."""
    shapes = ((_INPUTS, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 2))
    members = [jax.random.normal(jax.random.key(0), (_MEMBERS, *shape)) / 8 for shape in shapes]
    for rows in (1_000, 100_000):
        x = jax.random.normal(jax.random.key(1), (rows, _INPUTS))
        calls = [lambda f=f, x=x: jax.block_until_ready(f(members, x)) for f in (plain, ours)]
        rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(8)]
        by_hand, pooled = (1e3 * min(times) for times in zip(*rounds, strict=True))
        print(f"{rows:,} rows: plain vmap {by_hand:.2f} ms, functional.ensemble {pooled:.2f} ms")


if __name__ == "__main__":
    run()
