"""Draws of the weights by BlackJAX's No-U-Turn sampler."""

import dataclasses
import functools
import importlib.util
import math

import jax
import numpy as np

from jaxuq.arrays import PyTree, evenly_spaced, lenient_promotion, padded
from jaxuq.errors import check_count, check_positive
from jaxuq.likelihoods import Gaussian, Likelihood
from jaxuq.methods.neural.inference import Inference, Member
from jaxuq.methods.neural.members import Architecture
from jaxuq.methods.neural.method import NetworkLike
from jaxuq.methods.neural.presets import SMALL_NETWORK, Preset
from jaxuq.methods.neural.weight_posterior import Trained, WeightPosterior, negative_log_likelihood
from jaxuq.registry import register
from jaxuq.training.step import Batch, as_key

_HELD_OUT_ROWS = 500  # Each fold runs the sampler again, so only about this many are held out.


@register("jaxuq.methods.NUTS")
@dataclasses.dataclass(frozen=True, repr=False)
class NUTS(WeightPosterior):
    """Each member starts a chain at its trained weights, and the chains are vmapped.

    Attributes:
      draws: kept from each chain.
      prior_std: of every weight.
      warmup: steps that adapt the step size and a diagonal mass.
      thinning: steps for each kept draw.
      doublings: a step takes up to 2 to this power gradients.
      most_rows: every gradient reads all rows, so a larger table is sampled evenly.
    """

    draws: int = 10
    prior_std: float = 1.0
    warmup: int = 100
    thinning: int = 10
    doublings: int = 5
    most_rows: int = 10_000
    moves_all_weights = True

    def __post_init__(self) -> None:
        for name in ("draws", "warmup", "thinning", "doublings", "most_rows"):
            check_count(name, getattr(self, name))
        check_positive("prior_std", self.prior_std)

    def announce(self) -> None:
        if importlib.util.find_spec("blackjax") is None:
            raise ValueError('mcmc needs BlackJAX: pip install "jaxuq[mcmc]"')

    def approximate(self, trained: Trained) -> Member:
        task, size = trained.task, min(len(trained.task.y), self.most_rows)
        folds = len(task.folds) + task.refit

        def sample(runs: np.ndarray) -> PyTree:
            task.runtime.check_interrupt()
            rows = trained.runs[runs[0]].rows
            rows = rows[evenly_spaced(len(rows), size)]
            arrays = (task.x[rows], task.y[rows].reshape(len(rows), -1), task.weight[rows])
            seeds = [np.random.SeedSequence(trained.runs[r].seed).generate_state(2) for r in runs]
            members = jax.tree.map(lambda leaf: leaf[runs], trained.arrays)
            data = Batch(*(padded(array, size) for array in arrays))
            return jax.device_get(_chains(trained.architecture, members, np.array(seeds), data))

        first, *others = np.split(np.arange(len(trained.runs)), folds)
        draws = [sample(first), *task.runtime.map(sample, others)]  # Alone, it compiles once.
        return trained.with_draws(jax.tree.map(lambda *parts: np.concatenate(parts), *draws))


@functools.partial(jax.jit, static_argnums=0)
def _chains(architecture: Architecture, members: Member, seeds: jax.Array, data: Batch) -> PyTree:
    """The weights [chains, draws, ...]."""
    import blackjax

    settings = architecture.inference
    assert isinstance(settings, NUTS)

    def chain(member: Member, seed: jax.Array) -> PyTree:
        def log_density(params: PyTree) -> jax.Array:
            nll = negative_log_likelihood(architecture, member | {"params": params}, data.x, data.y)
            squares = sum((leaf**2).sum() for leaf in jax.tree.leaves(params))
            return -data.weight @ nll.sum(1) - squares / (2 * settings.prior_std**2)

        warmup_key, key = jax.random.split(as_key(seed))
        adaptation = blackjax.window_adaptation(
            blackjax.nuts,
            log_density,
            initial_step_size=0.01,
            adaptation_info_fn=lambda *_: None,
            max_num_doublings=settings.doublings,
        )
        (state, tuned), _ = adaptation.run(warmup_key, member["params"], settings.warmup)
        step = blackjax.nuts(log_density, **tuned).step

        def draw(state: PyTree, keys: jax.Array) -> tuple[PyTree, PyTree]:
            state = jax.lax.scan(lambda s, key: (step(key, s)[0], None), state, keys)[0]
            return state, state.position

        return jax.lax.scan(
            draw, state, jax.random.split(key, (settings.draws, settings.thinning))
        )[1]

    with lenient_promotion():
        return jax.vmap(chain)(members, seeds)


@register("jaxuq.methods.MCMC")
@dataclasses.dataclass(frozen=True, repr=False)
class MCMC(Preset):
    """A small Gaussian network with `NUTS`, which describes the fields; members are chains."""

    draws: int = 10
    prior_std: float = 1.0
    warmup: int = 100
    thinning: int = 10
    network: NetworkLike = dataclasses.field(default=SMALL_NETWORK, kw_only=True)
    members: int = dataclasses.field(default=4, kw_only=True)

    def parts(self) -> tuple[Likelihood, Inference]:
        return Gaussian(), NUTS(self.draws, self.prior_std, self.warmup, self.thinning)

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return min(super().fold_count(rows, calibrate), math.ceil(10 * _HELD_OUT_ROWS / rows))
