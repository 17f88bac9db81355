"""Covariance functions, on NumPy or JAX arrays.

    Constant() * Matern52(per_input=True) + Linear(fixed(0.1))

A hyperparameter is None (start from the data), a start value, `bounded(...)` or `fixed(...)`.
Kernels are hashable values, and pytrees whose leaves are the hyperparameters' values.
"""

import dataclasses
import math
from typing import Any, ClassVar, dataclass_transform

import jax
import numpy as np

from jaxuq._special import namespace


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Hyperparameter:
    """A positive value, or one for each input, and its bounds; without bounds it is fixed."""

    value: Any
    bounds: tuple[float, float] | None

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.value,), self.bounds

    @classmethod
    def tree_unflatten(cls, bounds: Any, leaves: Any) -> "Hyperparameter":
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


def fixed(value: Any) -> Hyperparameter:
    """A hyperparameter that is not fitted."""
    value = np.asarray(value, dtype=float)
    if value.ndim > 1 or not np.all((value > 0) & np.isfinite(value)):
        raise ValueError(f"a hyperparameter must be a positive number or a list of them: {value}")
    return Hyperparameter(value, None)


def bounded(start: Any, low: float, high: float) -> Hyperparameter:
    """A hyperparameter that is fitted within [low, high]."""
    value = fixed(start).value
    if not (0 < low <= value.min() and value.max() <= high):
        raise ValueError(f"the bounds must be positive and hold {start}; got [{low}, {high}]")
    return Hyperparameter(value, (float(low), float(high)))


def _free(start: Any) -> Hyperparameter:
    """Bounds in powers of ten, so that similar data gives the same compiled program."""
    value = fixed(start).value
    low, high = np.round(np.log10([value.min(), value.max()]) / 3) * 3
    return bounded(value, 10 ** (low - 5), 10 ** (high + 5))


@dataclass_transform(frozen_default=True)
class Kernel:
    """k(a, b). Combine kernels with + and *; a number stands for `Constant(number)`."""

    _settings: ClassVar[tuple[str, ...]] = ("per_input",)  # Fields that are not hyperparameters.

    def __init_subclass__(cls) -> None:
        names = [field.name for field in dataclasses.fields(_as_dataclass(cls))]
        static = [name for name in names if name in cls._settings]
        leaves = [name for name in names if name not in static]
        jax.tree_util.register_dataclass(cls, data_fields=leaves, meta_fields=static)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in self._settings and isinstance(
                value, int | float | list | tuple | np.ndarray
            ):
                object.__setattr__(self, name, _free(value))

    def __call__(self, a: Any, b: Any = None) -> Any:
        """The matrix k(aᵢ, bⱼ): [n, d] and [m, d] to [n, m]; `b` defaults to `a`."""
        return self._matrix(a, a if b is None else b)

    def diagonal(self, a: Any) -> Any:
        """k(aᵢ, aᵢ), [n]."""
        return namespace(a).ones(len(a), a.dtype)

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> "Kernel":
        """Fills the hyperparameters left as None from the inputs [n, d] and target's variance.

        `reach` multiplies the length scales that are filled.
        """
        starts = self._starts(x, variance, reach)
        return self._replace(**{k: v for k, v in starts.items() if getattr(self, k) is None})

    def __add__(self, other: Any) -> "Kernel":
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: Any) -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in vars(self).items() if v is not None and v is not False)
        return f"{type(self).__name__}({', '.join(given)})"

    def _matrix(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def _starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Any]:
        return {}

    def _replace(self, **fields: Any) -> "Kernel":
        return type(self)(**(vars(self) | fields))

    def _value(self, name: str) -> Any:
        return 1.0 if getattr(self, name) is None else getattr(self, name).value


def _as_dataclass(cls: Any) -> Any:
    return dataclasses.dataclass(frozen=True, repr=False)(cls)


class Constant(Kernel):
    """k = c: a signal variance in a product, an unknown offset in a sum."""

    variance: Any = None

    def diagonal(self, a: Any) -> Any:
        return self._value("variance") * super().diagonal(a)

    def _matrix(self, a: Any, b: Any) -> Any:
        return namespace(a, b).broadcast_to(self._value("variance"), (len(a), len(b)))

    def _starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Any]:
        return {"variance": variance}


class Linear(Kernel):
    """k = c · aᵀb."""

    variance: Any = None

    def diagonal(self, a: Any) -> Any:
        return self._value("variance") * (a * a).sum(1)

    def _matrix(self, a: Any, b: Any) -> Any:
        return self._value("variance") * product(a, b.T)

    def _starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Any]:
        return {"variance": variance / ((x * x).sum(1).mean() or 1.0)}


class _Stationary(Kernel):
    """A function of r = |(a − b) / ℓ|; `per_input` gives each input a length scale of its own."""

    length_scale: Any = None
    per_input: bool = False

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> Kernel:
        started: Any = super().starting_from(x, variance, reach)
        length = started.length_scale
        if length.value.shape not in ((), x.shape[1:]):
            raise ValueError(
                f"{len(length.value)} length scales were given for {x.shape[1]} inputs"
            )
        if self.per_input:
            length = Hyperparameter(length.value * np.ones(x.shape[1]), length.bounds)
        return started._replace(length_scale=length)

    def _starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Any]:
        spread = np.where(np.ptp(x, axis=0) > 0, x.var(axis=0), 1.0)
        length = np.sqrt(spread * len(spread) if self.per_input else spread.sum())
        return {"length_scale": reach * length}

    def _matrix(self, a: Any, b: Any) -> Any:
        length, centre = self._value("length_scale"), b.mean(0)
        return self._profile(_squared_distance((a - centre) / length, (b - centre) / length))

    def _profile(self, squared: Any) -> Any:
        raise NotImplementedError


class RBF(_Stationary):
    """k = exp(−r²/2)."""

    def _profile(self, squared: Any) -> Any:
        return namespace(squared).exp(-squared / 2)


class Matern12(_Stationary):
    """k = exp(−r)."""

    def _profile(self, squared: Any) -> Any:
        return _matern(squared, lambda s: 1, curvature=0)


class Matern32(_Stationary):
    """k = (1 + s) exp(−s), with s = √3 r."""

    def _profile(self, squared: Any) -> Any:
        return _matern(3 * squared, lambda s: 1 + s, curvature=1 / 2)


class Matern52(_Stationary):
    """k = (1 + s + s²/3) exp(−s), with s = √5 r."""

    def _profile(self, squared: Any) -> Any:
        return _matern(5 * squared, lambda s: 1 + s + s * s / 3, curvature=1 / 6)


class RationalQuadratic(_Stationary):
    """k = (1 + r²/(2α))^−α."""

    alpha: Any = 1.0

    def _profile(self, squared: Any) -> Any:
        xp, alpha = namespace(squared), self._value("alpha")
        return xp.exp(-alpha * xp.log1p(squared / (2 * alpha)))


class Periodic(_Stationary):
    """k = exp(−2 Σ sin²(π (a − b)/period) / ℓ²), summed over inputs."""

    period: Any = None

    def _starts(self, x: np.ndarray, variance: float, reach: float) -> dict[str, Any]:
        return {"length_scale": math.sqrt(x.shape[1]), "period": reach * (np.ptp(x) or 1.0)}

    def _matrix(self, a: Any, b: Any) -> Any:
        xp, length = namespace(a, b), self._value("length_scale")

        def on_circle(points: Any) -> Any:
            angle = (points - b[0]) * (2 * math.pi / self._value("period"))
            return xp.concatenate([xp.cos(angle) / length, xp.sin(angle) / length], axis=1)

        return xp.exp(-_squared_distance(on_circle(a), on_circle(b)) / 2)


class Sum(Kernel):
    """k = left + right."""

    left: Kernel
    right: Kernel

    def diagonal(self, a: Any) -> Any:
        return self.left.diagonal(a) + self.right.diagonal(a)

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> Kernel:
        return Sum(*(k.starting_from(x, variance / 2, reach) for k in (self.left, self.right)))

    def _matrix(self, a: Any, b: Any) -> Any:
        return self.left(a, b) + self.right(a, b)

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(Kernel):
    """k = left × right."""

    left: Kernel
    right: Kernel

    def diagonal(self, a: Any) -> Any:
        return self.left.diagonal(a) * self.right.diagonal(a)

    def starting_from(self, x: np.ndarray, variance: float, reach: float = 1.0) -> Kernel:
        return Product(*(k.starting_from(x, variance, reach) for k in (self.left, self.right)))

    def _matrix(self, a: Any, b: Any) -> Any:
        return self.left(a, b) * self.right(a, b)

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


def product(a: Any, b: Any) -> Any:
    """a @ b in full precision, which accelerators do not give float32 unless asked."""
    if namespace(a, b) is not np:
        return jax.numpy.matmul(a, b, precision="highest")
    if b.ndim == 1 or min(a.size, b.size) < 256:
        return a @ b
    from scipy.linalg import blas

    # NumPy has a BLAS of its own, whose threads would fight those of SciPy's factorisations.
    return blas.dgemm(1.0, b.T, a.T).T


def _squared_distance(a: Any, b: Any) -> Any:
    xp = namespace(a, b)
    norms = (a * a).sum(1)[:, None] + (b * b).sum(1)
    squared = norms - product(2 * a, b.T)
    # What is left between equal rows is rounding: remove its value and keep its derivatives.
    rounding = xp.where(squared < 8 * xp.finfo(squared.dtype).eps * norms, squared, 0)
    return squared - (rounding if xp is np else jax.lax.stop_gradient(rounding))


def _matern(squared: Any, polynomial: Any, curvature: float) -> Any:
    """polynomial(s) exp(−s); at zero its series, since a root has no derivative there."""
    xp = namespace(squared)
    s = xp.sqrt(xp.where(squared > 0, squared, 1))
    return xp.where(squared > 0, polynomial(s) * xp.exp(-s), 1 - curvature * squared)
