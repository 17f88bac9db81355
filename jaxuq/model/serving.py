"""A model as a StableHLO program, which runs without jaxuq."""

from collections.abc import Callable, Sequence

import jax
import jax.export
import numpy as np

from jaxuq.arrays import Array
from jaxuq.distributions import Predictive


def export(
    apply: Callable[[jax.Array], Predictive],
    rows: tuple[int, ...],
    dtype: type,
    quantiles: Sequence[float],
    coverage: float,
    platforms: Sequence[str] | None,
) -> jax.export.Exported:
    """See `Model.export`; `rows` is the shape of one."""
    levels = np.asarray(quantiles, float)
    if levels.ndim != 1 or not np.all((levels > 0) & (levels < 1)):
        raise ValueError(f"quantiles must list levels between 0 and 1; got {quantiles!r}")

    def serve(x: jax.Array) -> dict[str, Array]:
        prediction = apply(x)
        mean, aleatoric, epistemic = prediction.moments()
        lower, upper = prediction.interval(coverage)
        moments = {"mean": mean, "std": (aleatoric + epistemic) ** 0.5}
        return moments | {"quantiles": prediction.quantile(levels), "lower": lower, "upper": upper}

    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *rows), dtype)
    return jax.export.export(jax.jit(serve), platforms=platforms)(shape)
