"""Starting from given weights."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxuq.arrays import PyTree, named_leaves
from jaxuq.errors import check_choice
from jaxuq.methods.base import Start


def check(start: Start, shapes: PyTree) -> None:
    """Raises a ValueError unless each given weight has a place among one run's variables."""
    wanted = named_leaves(shapes)
    for name, given in named_leaves(start.variables).items():
        check_choice("weight in init", name, wanted)
        if wanted[name].shape not in (np.shape(given), np.shape(given)[1:]):
            raise ValueError(
                f"init's {name} has the shape {np.shape(given)}, not {wanted[name].shape}"
            )


def overlay(start: Start, variables: PyTree, members: Sequence[int | None]) -> PyTree:
    """The runs' variables [runs, ...], with each run's given member in; None leaves a run alone."""
    given, leaves = named_leaves(start.variables), []
    for name, own in named_leaves(variables).items():
        leaves.append(own := np.array(own))
        if name in given:
            stacked = np.reshape(given[name], (-1, *own.shape[1:]))
            for run, member in enumerate(members):
                if member is not None:
                    own[run] = stacked[member % len(stacked)]
    return jax.tree.unflatten(jax.tree.structure(variables), leaves)
