"""A Gaussian process on features that a network learns (Wilson et al. 2016, arXiv:1511.02222)."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import kernels, special
from jaxuq.arrays import Array, evenly_spaced, namespace, one_by_one
from jaxuq.distributions import Predictive
from jaxuq.distributions.location_scale import latent_gaussian
from jaxuq.errors import check_count
from jaxuq.likelihoods import Likelihood
from jaxuq.methods.kernel.sparse_gp import InducingFeatures
from jaxuq.methods.neural.inference import Forward, Inference, Member, TrainingPass
from jaxuq.methods.neural.members import Members
from jaxuq.methods.neural.method import NetworkLike
from jaxuq.methods.neural.presets import Preset
from jaxuq.networks import MLP
from jaxuq.registry import register
from jaxuq.training import Training

_LEAST_NOISE, _START_NOISE = 1e-4, 0.1  # Variances; float32 cannot factor a matrix with less.
_LOG_NOISE_BOUND = 8
_JITTER = 1e-3  # On the inducing points' kernel, which keeps its root small enough for float32.


@register("jaxuq.methods.MarginalLikelihood")
@dataclasses.dataclass(frozen=True, repr=False)
class MarginalLikelihood(Likelihood):
    """−log N(y; 0, K + σ²I) of a batch, for each row, with K the Matérn 3/2 kernel of its points.

    Each output's raw values are a point, and a last one whose mean over the batch sets σ².
    """

    width: int = 9
    has_density = False

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        return self._loss(raw, y, jnp.ones(y.shape[0], raw.dtype))

    def batch_loss(
        self, forward: Callable[[], jax.Array], y: jax.Array, weight: jax.Array, key: jax.Array
    ) -> Callable[[jax.Array], jax.Array]:
        return lambda raw: self._loss(raw, y, weight / weight.mean(where=weight > 0))

    def predictive(self, raw: jax.Array) -> Predictive:
        """A point alone says nothing of the target; `InducingPoints` conditions on rows."""
        return Predictive.normal(0 * raw[..., :: self.width], 1.0)

    def _loss(self, raw: jax.Array, y: jax.Array, weight: jax.Array) -> jax.Array:
        real, losses = weight > 0, []
        for own, target in zip(jnp.split(raw, y.shape[1], 1), y.T, strict=True):
            noise = _noise(own[:, -1].mean(where=real)) / jnp.where(real, weight, 1)
            matrix = jnp.where(real[:, None] & real[None], kernels.Matern32()(own[:, :-1]), 0)
            matrix += jnp.diag(jnp.where(real, noise, 1))
            total = _misfit(matrix, jnp.where(real, target, 0))
            losses.append(total / real.sum(dtype=total.dtype) + special.HALF_LOG_2PI)
        return jnp.broadcast_to(jnp.stack(losses), y.shape)


@register("jaxuq.methods.InducingPoints")
@dataclasses.dataclass(frozen=True, repr=False)
class InducingPoints(Inference):
    """The sparse GP posterior of the training rows' points, summarised at `count` of them."""

    count: int = 128

    @property
    def widens_outside(self) -> bool:
        return True

    def finish(
        self, measure: Callable[[], TrainingPass], likelihood: Likelihood, member: Member
    ) -> dict[str, np.ndarray]:
        trained, head, outputs = measure(), member["params"]["head"], []
        raw = (trained.features @ head["kernel"] + head["bias"]).astype(float)
        chosen = np.resize(evenly_spaced(len(raw), self.count), self.count)
        for own, y in zip(np.split(raw, len(trained.mse), 1), trained.y.T, strict=True):
            points, noise = own[:, :-1], float(_noise(own[:, -1].mean()))
            rows = (points, y, trained.weight)
            features = InducingFeatures(kernels.Matern32(), noise, points[chosen], *rows, _JITTER)
            outputs.append(features.posterior(features.sums(np.arange(len(y)))))
        names = ("points", "alpha", "root", "noise")
        return {name: np.array([getattr(output, name) for output in outputs]) for name in names}

    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        raws = jnp.split(forward("predict", member["key"]).raw, len(member["noise"]), 1)
        pairs = zip(raws, member["points"], strict=True)
        cross = jnp.stack([kernels.Matern32()(own[:, :-1], points) for own, points in pairs], 1)
        explained = (jnp.einsum("nom,okm->nok", cross, member["root"]) ** 2).sum(-1)
        mean = (cross * member["alpha"][None]).sum(-1)
        return latent_gaussian(mean, jnp.maximum(1 - explained, 0), member["noise"])


@register("jaxuq.methods.DeepKernel")
@dataclasses.dataclass(frozen=True, repr=False)
class DeepKernel(Preset):
    """A GP whose inputs are a network's outputs, trained by the marginal likelihood of batches.

    Attributes:
      dimensions: of the space in which the GP lies.
      inducing: how many points summarise the training rows.
    """

    dimensions: int = 8
    inducing: int = 128
    network: NetworkLike = dataclasses.field(
        default=MLP((64, 64), jax.nn.silu, soft_clip=3.0, skip=True), kw_only=True
    )
    training: Training = dataclasses.field(
        default=Training(batch_size=128, max_steps=1_500), kw_only=True
    )

    def parts(self) -> tuple[Likelihood, Inference]:
        check_count("dimensions", self.dimensions)
        check_count("inducing", self.inducing)
        return MarginalLikelihood(self.dimensions + 1), InducingPoints(self.inducing)

    def holds_rows(self, state: Members) -> bool:
        return True


def _noise(raw: Array) -> Array:
    xp = namespace(raw)
    return _LEAST_NOISE + _START_NOISE * xp.exp(_LOG_NOISE_BOUND * xp.tanh(raw / 2))


_inverse_root = one_by_one(
    lambda matrix: jax.scipy.linalg.solve_triangular(
        jnp.linalg.cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype), lower=True
    )
)


@jax.custom_vjp
def _misfit(matrix: jax.Array, y: jax.Array) -> jax.Array:
    """½ (yᵀK⁻¹y + log |K|), whose gradient ½ (K⁻¹ − ααᵀ) is cheaper than one through the factor."""
    return _misfit_and_slope(matrix, y)[0]


def _misfit_and_slope(matrix: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    root = _inverse_root(matrix)
    inverse = jnp.matmul(root.T, root, precision="highest")
    alpha = inverse @ y
    return y @ alpha / 2 - jnp.log(jnp.diag(root)).sum(), (inverse - jnp.outer(alpha, alpha)) / 2


_misfit.defvjp(_misfit_and_slope, lambda slope, cotangent: (cotangent * slope, None))
