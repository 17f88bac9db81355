"""Covariance functions, on NumPy or JAX arrays.

    Constant() * Matern52(per_input=True) + Linear(fixed(0.1))

A hyperparameter is None (start from the data), a start value, `bounded(...)` or `fixed(...)`.
Kernels are hashable values, and pytrees whose leaves are the hyperparameters' values.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeAlias, dataclass_transform

import jax
import numpy as np

from jaxuq import registry
from jaxuq.arrays import Array, Numeric, as_rank, matmul, namespace, row_blocks
from jaxuq.records import static
from jaxuq.registry import register

Positive: TypeAlias = float | Sequence[float] | np.ndarray


@register("jaxuq.kernels.Hyperparameter")
@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Hyperparameter:
    """A positive value, or one for each input, and its bounds; without bounds it is fixed."""

    value: np.ndarray
    bounds: tuple[float, float] | None

    def tree_flatten(self) -> tuple[tuple[np.ndarray], tuple[float, float] | None]:
        return (self.value,), self.bounds

    @classmethod
    def tree_unflatten(
        cls, bounds: tuple[float, float] | None, leaves: Sequence[np.ndarray]
    ) -> "Hyperparameter":
        return cls(leaves[0], bounds)

    def __eq__(self, other: object) -> bool:
        same_kind = isinstance(other, Hyperparameter) and self.bounds == other.bounds
        return same_kind and np.array_equal(self.value, other.value)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((np.asarray(self.value).tobytes(), self.bounds))

    def __repr__(self) -> str:
        text = np.array2string(
            np.asarray(self.value), separator=", ", formatter={"all": "{:.5g}".format}, threshold=20
        )
        return " ".join((text if self.bounds else f"fixed({text})").split())


def fixed(value: Positive) -> Hyperparameter:
    """A hyperparameter that is not fitted."""
    value = np.asarray(value, dtype=float)
    if value.ndim > 1 or not np.all((value > 0) & np.isfinite(value)):
        raise ValueError(f"a hyperparameter must be a positive number or a list of them: {value}")
    return Hyperparameter(value, None)


def bounded(start: Positive, low: float, high: float) -> Hyperparameter:
    """A hyperparameter that is fitted within [low, high]."""
    value = fixed(start).value
    if not (0 < low <= value.min() and value.max() <= high):
        raise ValueError(f"the bounds must be positive and hold {start}; got [{low}, {high}]")
    return Hyperparameter(value, (float(low), float(high)))


def _free(start: Positive) -> Hyperparameter:
    """Bounds in powers of ten, so that similar data gives the same compiled program."""
    value = fixed(start).value
    low, high = np.round(np.log10([value.min(), value.max()]) / 3) * 3
    return bounded(value, 10 ** (low - 5), 10 ** (high + 5))


# None starts from the data; a number or a list is a start value.
Setting: TypeAlias = Hyperparameter | Positive | None


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Kernel:
    """k(a, b). Combine kernels with + and *; a number stands for `Constant(number)`.

    A subclass is a frozen dataclass that gives `matrix`. Its numeric fields are hyperparameters,
    which it reads with `value`; `jaxuq.records.static` marks a field that is not.
    """

    _static: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, repr=False)(cls))  # type: ignore[arg-type]
        # The base's own take over, so that a subclass may carry the dataclass decorator too.
        del cls.__setattr__, cls.__delattr__
        cls._static |= {field.name for field in fields if field.metadata.get("static")}
        leaves = [field.name for field in fields if field.name not in cls._static]
        jax.tree_util.register_dataclass(cls, data_fields=leaves, meta_fields=sorted(cls._static))
        registry.register_by_path(cls)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_start = isinstance(value, int | float | list | tuple | np.ndarray)
            if is_start and name not in self._static:
                object.__setattr__(self, name, _free(value))

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """The matrix k(aᵢ, bⱼ): [n, d] and [m, d] to [n, m]; `b` defaults to `a`."""
        return self.matrix(a, a if b is None else b)

    def matrix(self, a: Array, b: Array) -> Array:
        """k(aᵢ, bⱼ), [n, m]. It gets NumPy or JAX arrays; `jaxuq.arrays.namespace` tells which."""
        raise NotImplementedError(f"{type(self).__name__} must define matrix(a, b)")

    def diagonal(self, a: Array) -> Array:
        """k(aᵢ, aᵢ), [n]."""
        if isinstance(a, np.ndarray):
            return np.concatenate([np.diag(self(a[rows])) for rows in row_blocks(len(a), 1, 64)])
        return jax.vmap(lambda row: self(row[None])[0, 0])(a)

    def value(self, name: str) -> Numeric:
        """A hyperparameter's current value; one that is still None counts as 1."""
        return 1.0 if getattr(self, name) is None else getattr(self, name).value

    def starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Positive]:
        """Start values for the hyperparameters left as None; see `starting_from`."""
        return {}

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> "Kernel":
        """Fills the hyperparameters left as None from the inputs [n, d] and target's variance.

        `reach` multiplies the length scales that are filled.
        """
        starts = self.starts(x, variance, reach)
        unset = [name for name, value in vars(self).items() if value is None]
        return self._replace(**{n: starts.get(n, 1.0) for n in unset if n not in self._static})

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in vars(self).items() if v is not None and v is not False)
        return f"{type(self).__name__}({', '.join(given)})"

    def _replace(self, **fields: object) -> Self:
        return type(self)(**(vars(self) | fields))


@register("jaxuq.kernels.Constant")
class Constant(Kernel):
    """k = c: a signal variance in a product, an unknown offset in a sum."""

    variance: Setting = None

    def diagonal(self, a: Array) -> Array:
        return self.value("variance") * _ones(a)

    def matrix(self, a: Array, b: Array) -> Array:
        return namespace(a, b).broadcast_to(self.value("variance"), (a.shape[0], b.shape[0]))

    def starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Positive]:
        return {"variance": variance}


@register("jaxuq.kernels.Linear")
class Linear(Kernel):
    """k = c · aᵀb."""

    variance: Setting = None

    def diagonal(self, a: Array) -> Array:
        return self.value("variance") * (a * a).sum(1)

    def matrix(self, a: Array, b: Array) -> Array:
        return self.value("variance") * matmul(a, b.T)

    def starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Positive]:
        return {"variance": variance / ((x * x).sum(1).mean() or 1.0)}


class Stationary(Kernel):
    """A function of r = |(a − b) / ℓ|; `per_input` gives each input a length scale of its own.

    A subclass gives `profile`.
    """

    length_scale: Setting = None
    per_input: bool = static(default=False)

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> Kernel:
        started = super().starting_from(x, variance, reach)
        length: Hyperparameter = vars(started)["length_scale"]
        if length.value.shape not in ((), x.shape[1:]):
            raise ValueError(
                f"{len(length.value)} length scales were given for {x.shape[1]} inputs"
            )
        if self.per_input:
            length = Hyperparameter(length.value * np.ones(x.shape[1]), length.bounds)
        return started._replace(length_scale=length)

    def starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Positive]:
        variances = np.where(np.ptp(x, axis=0) > 0, x.var(axis=0), 1.0)
        length = np.sqrt(variances * len(variances) if self.per_input else variances.sum())
        return {"length_scale": reach * length}

    def matrix(self, a: Array, b: Array) -> Array:
        length, centre = as_rank(self.value("length_scale"), 2), b.mean(0, keepdims=True)
        return self.profile(squared_distance((a - centre) / length, (b - centre) / length))

    def diagonal(self, a: Array) -> Array:
        return self.profile(0 * _ones(a))

    def profile(self, squared: Array) -> Array:
        """k as a function of r², element by element."""
        raise NotImplementedError(f"{type(self).__name__} must define profile(squared)")


@register("jaxuq.kernels.RBF")
class RBF(Stationary):
    """k = exp(−r²/2)."""

    def profile(self, squared: Array) -> Array:
        return namespace(squared).exp(-squared / 2)


@register("jaxuq.kernels.Matern12")
class Matern12(Stationary):
    """k = exp(−r)."""

    def profile(self, squared: Array) -> Array:
        return _matern(squared, lambda s: 1, curvature=0)


@register("jaxuq.kernels.Matern32")
class Matern32(Stationary):
    """k = (1 + s) exp(−s), with s = √3 r."""

    def profile(self, squared: Array) -> Array:
        return _matern(3 * squared, lambda s: 1 + s, curvature=1 / 2)


@register("jaxuq.kernels.Matern52")
class Matern52(Stationary):
    """k = (1 + s + s²/3) exp(−s), with s = √5 r."""

    def profile(self, squared: Array) -> Array:
        return _matern(5 * squared, lambda s: 1 + s + s * s / 3, curvature=1 / 6)


@register("jaxuq.kernels.RationalQuadratic")
class RationalQuadratic(Stationary):
    """k = (1 + r²/(2α))^−α."""

    alpha: Setting = 1.0

    def profile(self, squared: Array) -> Array:
        xp, alpha = namespace(squared), self.value("alpha")
        return xp.exp(-alpha * xp.log1p(squared / (2 * alpha)))


@register("jaxuq.kernels.Periodic")
class Periodic(Stationary):
    """k = exp(−2 Σ sin²(π (a − b)/period) / ℓ²), summed over inputs."""

    period: Setting = None

    def starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Positive]:
        return {"length_scale": math.sqrt(x.shape[1]), "period": reach * (np.ptp(x) or 1.0)}

    def matrix(self, a: Array, b: Array) -> Array:
        xp, length = namespace(a, b), as_rank(self.value("length_scale"), 2)

        def on_circle(points: Array) -> Array:
            angle = (points - b[:1]) * (2 * math.pi / as_rank(self.value("period"), 2))
            return xp.concatenate([xp.cos(angle) / length, xp.sin(angle) / length], axis=1)

        return self.profile(squared_distance(on_circle(a), on_circle(b)))

    def profile(self, squared: Array) -> Array:
        return namespace(squared).exp(-squared / 2)


@register("jaxuq.kernels.Sum")
class Sum(Kernel):
    """k = left + right."""

    left: Kernel
    right: Kernel

    def diagonal(self, a: Array) -> Array:
        return self.left.diagonal(a) + self.right.diagonal(a)

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> Kernel:
        return Sum(*(k.starting_from(x, variance / 2, reach) for k in (self.left, self.right)))

    def matrix(self, a: Array, b: Array) -> Array:
        return self.left(a, b) + self.right(a, b)

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


@register("jaxuq.kernels.Product")
class Product(Kernel):
    """k = left × right."""

    left: Kernel
    right: Kernel

    def diagonal(self, a: Array) -> Array:
        return self.left.diagonal(a) * self.right.diagonal(a)

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> Kernel:
        return Product(*(k.starting_from(x, variance, reach) for k in (self.left, self.right)))

    def matrix(self, a: Array, b: Array) -> Array:
        return self.left(a, b) * self.right(a, b)

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


def _ones(a: Array) -> Array:
    return namespace(a).ones(a.shape[0], a.dtype)


def squared_distance(a: Array, b: Array) -> Array:
    """|aᵢ − bⱼ|²: [..., n, d] and [..., m, d] to [..., n, m]; exactly zero between equal rows."""
    xp = namespace(a, b)
    norms = (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :]
    squared = norms - matmul(2 * a, xp.swapaxes(b, -1, -2))
    # What is left between equal rows is rounding: remove its value and keep its derivatives.
    is_rounding = squared < 8 * float(xp.finfo(squared.dtype).eps) * norms
    if isinstance(squared, np.ndarray):
        squared[is_rounding] = 0
        return squared
    return squared - jax.lax.stop_gradient(xp.where(is_rounding, squared, 0))


def _matern(squared: Array, polynomial: Callable[[Array], Numeric], curvature: float) -> Array:
    """polynomial(s) exp(−s); at zero its series, since a root has no derivative there."""
    xp = namespace(squared)
    if xp is np:
        s = np.sqrt(squared)
        return polynomial(s) * np.exp(-s)
    s = xp.sqrt(xp.where(squared > 0, squared, 1))
    return xp.where(squared > 0, polynomial(s) * xp.exp(-s), 1 - curvature * squared)
