"""Standard normal and Student-t functions, written once for NumPy and JAX arrays.

They avoid `lgamma` differences, which cancel in float32, and `betainc`, which is slow and has
no gradient in the degrees of freedom. `df=None` and `df=inf` both mean a normal distribution.
"""

import math
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, Numeric, namespace

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_NORMAL_DF = 1e14  # Beyond this a Student-t equals a normal to double precision.
_FARTHEST = 1e9  # Scales from the centre; the square of more could overflow float32.


def scipy_special(*arrays: object) -> ModuleType:
    """The `scipy.special` that goes with `namespace`."""
    if namespace(*arrays) is jnp:
        return jax.scipy.special
    import scipy.special

    return scipy.special


def finite_df(df: Numeric) -> Array:
    """Degrees of freedom with infinity replaced by a number that acts the same."""
    return namespace(df).minimum(df, _NORMAL_DF)


def _shared(df: Numeric) -> Array:
    """`finite_df`; on the host, just the first row if all are alike, which halves the work."""
    if isinstance(df, np.ndarray) and df.ndim > 1 and (df == df[:1]).all():
        df = df[:1]
    return finite_df(df)


def log_gamma_ratio(a: Array) -> Array:
    """log Γ(a + ½) − log Γ(a) − ½ log a, by Stirling's series at a + 8 and the recurrence."""
    xp = namespace(a)
    product = math.prod((a + i) / (a + i + 0.5) for i in range(8))
    r = 1 / (a + 8)
    s = r * r
    series = r * (-1 / 8 + s * (1 / 192 + s * (-1 / 640 + s * (17 / 14336 - s * 31 / 18432))))
    return series + xp.log(product * xp.sqrt(1 + 8 / a))


def log_density(z: Array, df: Numeric | None = None) -> Array:
    """Log density of the standard Student-t at `z`."""
    if df is None:
        return -0.5 * z * z - HALF_LOG_2PI
    xp, df = namespace(z, df), _shared(df)
    u = xp.abs(z) / xp.sqrt(df)
    large = xp.maximum(u, 1)  # Factored out, so that u² cannot overflow.
    log1p_square = 2 * xp.log(large) + xp.log1p((xp.minimum(u, 1) / large) ** 2)
    return log_gamma_ratio(df / 2) - HALF_LOG_2PI - (df + 1) / 2 * log1p_square


def cdf_and_density(z: Array, df: Numeric | None = None) -> tuple[Array, Array]:
    """Distribution function and density of the standard Student-t, accurate in the lower tail.

    With x = df / (df + z²), the lower tail is ½ I_x(df/2, ½). Eight steps of the incomplete beta
    function's recurrence raise df by 16; there Hill's expansion (1970, CACM Algorithm 395) is
    good to about 1e-10.
    """
    xp, ndtr = namespace(z, df), scipy_special(z, df).ndtr
    if df is None:
        return ndtr(z), xp.exp(log_density(z))
    df, z = _shared(df), xp.clip(z, -_FARTHEST, _FARTHEST)
    u = z * z / df + 1e-30
    log1p_u, x = xp.log1p(u), 1 / (1 + u)
    density = xp.exp(log_gamma_ratio(df / 2) - HALF_LOG_2PI - (df + 1) / 2 * log1p_u)
    terms: Numeric = 1.0
    for i in range(6, -1, -1):
        terms = 1 + terms * x * ((df + (2 * i + 1)) / (df + (2 * i + 2)))
    a = df + 15.5
    b, y = 48 * a * a, xp.minimum(a * log1p_u, 2e3)
    hill = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b)
    # The series keeps the sign of z without a root of z², so the gradient is right at zero.
    small = u < 1e-4
    log1p_ratio = xp.where(small, 1 - u / 2 + u * u / 3, log1p_u / xp.where(small, 1, u))
    normal_z = z * xp.sqrt(a / df * log1p_ratio) * ((hill + y + 3) / b + 1)
    return ndtr(normal_z) - z / df * density * terms, density


def quantile_bounds(z: Array, df: Numeric | None = None) -> tuple[Array, Array]:
    """Bounds on the Student-t quantile at the level of the normal quantile `z` ≤ 0.

    Inverts Wallace's inequalities (1959): z² lies between df − ½ and df times log(1 + t²/df).
    """
    if df is None:
        return z, z
    xp, df = namespace(z, df), finite_df(df)
    lower, upper = (-xp.sqrt(df * xp.expm1(xp.minimum(z * z / d, 80))) for d in (df - 0.5, df))
    return lower, upper


def mean_distance(z: Array, df: Numeric | None = None) -> Array:
    """E|T − z| for a standard Student-t T with df > 1."""
    cdf, density = cdf_and_density(z, df)
    return z * (2 * cdf - 1) + 2 * density * _tail_factor(z, df)


def half_mean_difference(df: Numeric | None = None) -> Numeric:
    """½ E|T − T′| for two independent standard Student-t variables with df > 1."""
    if df is None:
        return 1 / math.sqrt(math.pi)
    xp, df = namespace(df), finite_df(df)
    gammas = xp.exp(2 * log_gamma_ratio(df / 2) - log_gamma_ratio(df - 0.5))
    return df / (df - 1) * xp.sqrt(df / (df - 0.5) / math.pi) * gammas


def _tail_factor(z: Array, df: Numeric | None) -> Numeric:
    """E[T; T > z] over the density at z."""
    if df is None:
        return 1.0
    df, z = finite_df(df), namespace(z, df).clip(z, -_FARTHEST, _FARTHEST)
    return (df + z * z) / (df - 1)


def lower_tail_gain(z: Array, df: Numeric | None = None) -> tuple[Array, Array]:
    """What E[T] and E[T²] gain when a standard Student-t, with df > 2, is raised to at least z."""
    cdf, density = cdf_and_density(z, df)
    first = -density * _tail_factor(z, df)  # E[T; T < z]
    if df is None:
        second = cdf + z * first
    else:
        df = finite_df(df)
        second = (df * cdf + (df - 1) * z * first) / (df - 2)
    return z * cdf - first, z * z * cdf - second
