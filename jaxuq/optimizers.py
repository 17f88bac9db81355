"""The default optimiser, as an optax transformation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_LARGEST_SIDE = 256  # A longer side is left unrotated: its basis would cost more than it saves.


class _Slot(NamedTuple):
    momentum: jax.Array
    power: jax.Array
    grams: dict[int, jax.Array]
    bases: dict[int, jax.Array]


def soap(
    learning_rate: float = 1e-2, *, weight_decay: float = 0.02, b1: float = 0.9, b2: float = 0.99
) -> optax.GradientTransformationExtraArgs:
    """SOAP (Vyas et al. 2024, arXiv:2409.11321), after clipping the gradient's norm to one.

    For a matrix with gradient G, it runs Adam on Qₗᵀ G Qᵣ, where Qₗ and Qᵣ follow the eigenvectors
    of the running means of G Gᵀ and Gᵀ G. Other parameters get plain Adam. Matrices alone decay.
    `update` takes an optional `step`; passing it unbatched keeps the refresh cheap under vmap.
    """

    def init(params: Any) -> Any:
        def slot(param: jax.Array) -> _Slot:
            sides = enumerate(param.shape) if param.ndim == 2 else ()
            eyes = {i: jnp.eye(n, dtype=param.dtype) for i, n in sides if 1 < n <= _LARGEST_SIDE}
            zeros = jnp.zeros_like(param)
            return _Slot(zeros, zeros, {i: 1e-12 * eye for i, eye in eyes.items()}, eyes)

        return jnp.zeros((), jnp.int32), [slot(param) for param in jax.tree.leaves(params)]

    def update(grads: Any, state: Any, params: Any = None, *, step: Any = None, **_: Any) -> Any:
        count, slots = state
        step = count if step is None else step
        leaves, structure = jax.tree.flatten(grads)
        clip = jnp.minimum(1, jax.lax.rsqrt(sum(jnp.vdot(leaf, leaf) for leaf in leaves) + 1e-12))
        correction = jnp.sqrt(1 - b2 ** (step + 1.0)) / (1 - b1 ** (step + 1.0))
        updates, advanced = [], []
        for grad, slot, param in zip(leaves, slots, jax.tree.leaves(params), strict=True):
            grad = clip * grad
            rotated = _rotate(grad, slot.bases)
            momentum = b1 * slot.momentum + (1 - b1) * rotated
            power = b2 * slot.power + (1 - b2) * rotated**2
            direction = _rotate(momentum / (jnp.sqrt(power) + 1e-8), slot.bases, back=True)
            decay = weight_decay * param if param.ndim == 2 else 0
            updates.append((-learning_rate * (correction * direction + decay)).astype(param.dtype))
            grams = {
                side: 0.95 * gram + 0.05 * (grad.T @ grad if side else grad @ grad.T)
                for side, gram in slot.grams.items()
            }
            advanced.append(_Slot(momentum, power, grams, slot.bases))
        # The bases turn quickly at first; later a refresh would cost more than it gains.
        due = step % jnp.where(step < 200, 20, 50) == 2
        advanced = jax.lax.cond(due, lambda slots: list(map(_refresh, slots)), list, advanced)
        return jax.tree.unflatten(structure, updates), (count + 1, advanced)

    return optax.GradientTransformationExtraArgs(init, update)


def _rotate(matrix: jax.Array, bases: dict[int, jax.Array], back: bool = False) -> jax.Array:
    if 0 in bases:
        matrix = (bases[0] if back else bases[0].T) @ matrix
    if 1 in bases:
        matrix = matrix @ (bases[1].T if back else bases[1])
    return matrix


def _refresh(slot: _Slot) -> _Slot:
    """One step of orthogonal iteration; the momentum moves to the new bases."""
    bases = {side: _orthonormal(slot.grams[side] @ old) for side, old in slot.bases.items()}
    turns = {side: old.T @ bases[side] for side, old in slot.bases.items()}
    squared = {side: turn**2 for side, turn in turns.items()}
    return _Slot(_rotate(slot.momentum, turns), _rotate(slot.power, squared), slot.grams, bases)


def _orthonormal(matrix: jax.Array) -> jax.Array:
    return jax.lax.platform_dependent(matrix, cpu=_factor_one_by_one, default=_factor)


def _factor(matrix: jax.Array) -> jax.Array:
    return jnp.linalg.qr(matrix)[0]


# A batched LAPACK call waits on XLA's own thread pool, and several at once deadlock it.
_factor_one_by_one = jax.custom_batching.custom_vmap(_factor)


@_factor_one_by_one.def_vmap
def _factor_each(size: int, batched: Any, matrices: jax.Array) -> tuple[jax.Array, bool]:
    if size == 1:
        return _factor_one_by_one(matrices[0])[None], True
    return jax.lax.map(_factor_one_by_one, matrices), True
