"""Integrals over the real line, in panels between knots."""

from collections.abc import Callable

import numpy as np

from jaxuq.arrays import Array

_GAUSS_LEGENDRE = np.transpose(np.polynomial.legendre.leggauss(3)).tolist()


def integrate(function: Callable[[Array], Array], knots: Array) -> Array:
    """∫ function, from the first to the last of sorted knots [..., knots], as [...].

    The function is never evaluated at a knot, so it may jump there.
    """
    half_width = (knots[..., 1:] - knots[..., :-1]) / 2
    panels = [
        weight * half_width * function(knots[..., :-1] + half_width * (1 + position))
        for position, weight in _GAUSS_LEGENDRE
    ]
    return sum(panels[1:], panels[0]).sum(-1)
