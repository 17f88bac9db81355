"""A distribution drawn from the training rows that lie nearest under a learned metric."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, evenly_spaced, namespace
from jaxuq.distributions import Mixture, Predictive
from jaxuq.errors import check_count
from jaxuq.likelihoods import Likelihood
from jaxuq.methods.neural.inference import Forward, Inference, Member, TrainingPass
from jaxuq.methods.neural.members import Members
from jaxuq.methods.neural.method import NetworkLike
from jaxuq.methods.neural.presets import Preset
from jaxuq.networks import MLP
from jaxuq.registry import register
from jaxuq.training import Training

_THRESHOLDS = 32  # At which a batch's cdfs are compared with its targets.
_BINS = 64  # Stored rows are summed in this many stretches of the sorted targets.
_ROW_STEP = 512  # Their number is rounded up to a multiple, so that folds share a program.
_SHARPNESSES = (0.7, 1.0, 1.5, 2.2, 3.3, 5.0)
_TUNING_ROWS = 256
_FAR = 1e9
_FARTHEST = 40.0  # In training, distances stop here, so that no row's weights all underflow.


@register("jaxuq.methods.Embedding")
@dataclasses.dataclass(frozen=True, repr=False)
class Embedding(Likelihood):
    """Raw values are a point for each output, and a row's cdf is that of the batch's other rows,
    weighted by softmax(−distance). The loss is its CRPS (Ye et al. 2024, arXiv:2407.03257)."""

    width: int = 16
    has_density = False

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        return self._crps(raw, y, jnp.ones(y.shape[0], bool))

    def batch_loss(
        self, forward: Callable[[], jax.Array], y: jax.Array, weight: jax.Array, key: jax.Array
    ) -> Callable[[jax.Array], jax.Array]:
        return lambda raw: self._crps(raw, y, weight > 0)

    def predictive(self, raw: jax.Array) -> Predictive:
        """A point alone says nothing of the target; `Recall` gives it neighbours."""
        return Predictive.normal(0 * raw[..., :: self.width], 1.0)

    def _crps(self, raw: jax.Array, y: jax.Array, real: jax.Array) -> jax.Array:
        losses = []
        for output, target in enumerate(y.T):
            points = raw[:, output * self.width : (output + 1) * self.width]
            # A shuffled batch's first targets are a random sample, so the sum is near the integral.
            edges = jnp.sort(target[:_THRESHOLDS])
            below = (target[:, None] <= edges[None]).astype(points.dtype)
            counted = real[:, None].astype(points.dtype)
            sums = _kernel_sums(points, jnp.concatenate([counted * below, counted], axis=1))
            cdf = sums[:, :-1] / (sums[:, -1:] + math.exp(-_FARTHEST))
            losses.append((cdf - below) ** 2 @ jnp.gradient(edges))
        return jnp.stack(losses, axis=1)


@register("jaxuq.methods.Recall")
@dataclasses.dataclass(frozen=True, repr=False)
class Recall(Inference):
    """Keeps training rows' points and targets, and weighs them by softmax(−sharpness × distance).

    Attributes:
      most_rows: how many to keep.
      shares: of the probability; each becomes one Gaussian, from the lowest targets up.
    """

    most_rows: int = 16_384
    shares: tuple[float, ...] = (0.12, 0.25, 0.26, 0.25, 0.12)

    @property
    def passes(self) -> int:
        return 16  # A row's distances take about as much memory as that many passes.

    def finish(
        self, measure: Callable[[], TrainingPass], likelihood: Likelihood, member: Member
    ) -> dict[str, np.ndarray]:
        trained, head = measure(), member["params"]["head"]
        kept = evenly_spaced(len(trained.y), self.most_rows)
        raw = trained.features[kept] @ head["kernel"] + head["bias"]
        size = _ROW_STEP * math.ceil(len(kept) / _ROW_STEP)
        outputs = [
            _memory(points, y, trained.weight[kept], size)
            for points, y in zip(np.split(raw, len(trained.mse), 1), trained.y[kept].T, strict=True)
        ]
        return {name: np.stack([output[name] for output in outputs]) for name in outputs[0]}

    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        raw, width = forward("predict", member["key"]).raw, likelihood.width
        names = ("points", "targets", "log_weights", "sharpness", "error_by_distance")
        outputs = [
            self._recall(raw[:, i * width : (i + 1) * width], *(member[n][i] for n in names))
            for i in range(len(member["targets"]))
        ]
        return Predictive.concatenate([output[:, None] for output in outputs], axis=1)

    def _recall(
        self,
        queries: jax.Array,
        points: jax.Array,
        targets: jax.Array,
        log_weights: jax.Array,
        sharpness: jax.Array,
        error_by_distance: jax.Array,
    ) -> Predictive:
        distances = _distances(queries, points)
        weights = jax.nn.softmax(log_weights[None] - sharpness * distances)
        binned = weights.reshape(weights.shape[0], _BINS, len(targets) // _BINS)
        by_bin = targets.reshape(1, _BINS, -1)
        centres = by_bin.mean(-1, keepdims=True)  # Squares about them keep their digits.
        mass, first, second = ((binned * (by_bin - centres) ** k).sum(-1) for k in range(3))
        offsets = first / (mass + 1e-20)
        means, variances = centres[..., 0] + offsets, second / (mass + 1e-20) - offsets**2
        top, edges = jnp.cumsum(mass, axis=1)[:, None], np.cumsum([0, *self.shares])[None, :, None]
        inside = jnp.minimum(top, edges[:, 1:]) - jnp.maximum(top - mass[:, None], edges[:, :-1])
        inside = jnp.maximum(inside, 0) / (jnp.maximum(inside, 0).sum(-1, keepdims=True) + 1e-20)
        loc = (inside * means[:, None]).sum(-1)
        spread = (means[:, None] - loc[..., None]) ** 2 + jnp.maximum(variances, 0)[:, None]
        # The farther the neighbours, the less they say.
        latent = (error_by_distance * (weights * distances).sum(1, keepdims=True)) ** 2 + 1e-12
        total = (inside * spread).sum(-1) + latent
        modes = Predictive.normal(loc, jnp.sqrt(total), epistemic_share=latent / total)
        shares = jnp.broadcast_to(jnp.asarray(self.shares, loc.dtype), loc.shape)
        return Mixture((modes,), (shares,), modes=True)


@register("jaxuq.methods.Neighbors")
@dataclasses.dataclass(frozen=True, repr=False)
class Neighbors(Preset):
    """Predicts the targets of similar training rows, under a metric that a network learns.

    Attributes:
      dimensions: of the space in which rows are compared.
    """

    dimensions: int = 16
    network: NetworkLike = dataclasses.field(
        default=MLP((64,), jax.nn.silu, soft_clip=3.0, skip=True), kw_only=True
    )
    training: Training = dataclasses.field(
        default=Training(batch_size=384, weight_decay=0.01, max_steps=450), kw_only=True
    )

    def parts(self) -> tuple[Likelihood, Inference]:
        check_count("dimensions", self.dimensions)
        return Embedding(self.dimensions), Recall()

    @property
    def recalls_matches(self) -> bool:
        return True

    def holds_rows(self, state: Members) -> bool:
        return True


def _distances(a: Array, b: Array) -> Array:
    squared = (a * a).sum(1)[:, None] + (b * b).sum(1)[None] - 2 * a @ b.T
    xp = namespace(squared)
    return xp.sqrt(xp.maximum(squared, 0) + 1e-4)


@jax.custom_vjp
def _kernel_sums(points: jax.Array, values: jax.Array) -> jax.Array:
    """Σ exp(−distance) × values [n, k] over the other rows; only the points get a gradient."""
    return _kernel_sums_forward(points, values)[0]


def _kernel_sums_forward(
    points: jax.Array, values: jax.Array
) -> tuple[jax.Array, tuple[Array, ...]]:
    distances = _distances(points, points)
    kernel = jnp.exp(-jnp.minimum(distances, _FARTHEST))
    kernel = jnp.where(jnp.eye(len(points), dtype=bool), 0, kernel)
    return kernel @ values, (points, values, kernel / distances)


def _kernel_sums_backward(saved: tuple[jax.Array, ...], slope: jax.Array) -> tuple[jax.Array, None]:
    """The kernel is symmetric, which spares the transposed products that a CPU is slow at."""
    points, values, steepness = saved
    both_ways = jnp.concatenate([slope, values], 1) @ jnp.concatenate([values, slope], 1).T
    pulls = (steepness * both_ways) @ jnp.pad(points, ((0, 0), (0, 1)), constant_values=1)
    return pulls[:, :-1] - pulls[:, -1:] * points, None


_kernel_sums.defvjp(_kernel_sums_forward, _kernel_sums_backward)


def _memory(points: np.ndarray, y: np.ndarray, weight: np.ndarray, size: int) -> dict[str, Array]:
    """One output's rows by target, repeated up to `size`, and the sharpness that suits them."""
    queries = evenly_spaced(len(y), _TUNING_ROWS)
    distances = np.asarray(_distances(points[queries], points))
    distances[np.arange(len(queries)), queries] = _FAR if len(y) > 1 else 0
    nearest = distances.min(1, keepdims=True)
    edges = np.quantile(y, (np.arange(_THRESHOLDS) + 0.5) / _THRESHOLDS)
    below = (y[:, None] <= edges).astype(np.float32)

    def weights_at(sharpness: float) -> np.ndarray:
        weights = np.exp(-sharpness * (distances - nearest)) * weight.astype(np.float32)
        return weights / weights.sum(1, keepdims=True)

    def crps(sharpness: float) -> float:
        return ((weights_at(sharpness) @ below - below[queries]) ** 2).mean(0) @ np.gradient(edges)

    sharpness = min(_SHARPNESSES, key=crps)
    weights = weights_at(sharpness)
    error, distance = np.abs(weights @ y - y[queries]), (weights * distances).sum(1)
    rows = np.argsort(y)[np.arange(size) * len(y) // size]
    return {
        "points": points[rows],
        "targets": y[rows],
        "log_weights": np.log(weight[rows] / np.bincount(rows)[rows]),
        "sharpness": np.array(sharpness),
        "error_by_distance": np.array(np.median(error) / np.median(distance) / 2),
    }
