"""The default optimiser, as an optax transformation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxuq.arrays import PyTree, namespace, one_by_one

_LARGEST_SIDE = 256  # A longer side is left unrotated: its basis would cost more than it saves.
_GRAM_DECAY = 0.95
# The bases turn quickly at first; later a refresh would cost more than it gains.
_EARLY_STEPS, _EARLY_PERIOD, _LATE_PERIOD, _FIRST_REFRESH = 200, 20, 50, 2


class Soap(optax.GradientTransformationExtraArgs):
    """What `soap` returns. `Training` gives it the default schedule and length."""


class _Slot(NamedTuple):
    """One parameter's state; the dicts are keyed by the axis that is rotated."""

    momentum: jax.Array
    second_moment: jax.Array
    grams: dict[int, jax.Array]
    bases: dict[int, jax.Array]


class SoapState(NamedTuple):
    """The steps taken, and a slot for each leaf of the parameters."""

    step: jax.Array
    slots: list[_Slot]


def soap(
    learning_rate: float = 1e-2, *, weight_decay: float = 0.05, b1: float = 0.9, b2: float = 0.99
) -> Soap:
    """SOAP (Vyas et al. 2024, arXiv:2409.11321), after clipping the gradient's norm to one.

    For a matrix with gradient G, it runs Adam on Qₗᵀ G Qᵣ, where Qₗ and Qᵣ follow the eigenvectors
    of the running means of G Gᵀ and Gᵀ G. Other parameters get plain Adam. Matrices and the
    kernels of convolutions decay; biases and the periodic embedding do not.

    `update` takes an optional `step`; passing it unbatched keeps the refresh of the bases cheap
    under vmap. With `refreshes=False` it has no branch, and the caller runs `refresh_if_due`.
    """

    def init(params: PyTree) -> SoapState:
        def slot(param: jax.Array) -> _Slot:
            xp, sides = namespace(param), enumerate(param.shape) if param.ndim == 2 else ()
            eyes = {i: xp.eye(n, dtype=param.dtype) for i, n in sides if 1 < n <= _LARGEST_SIDE}
            zeros = xp.zeros_like(param)
            return _Slot(zeros, zeros, {i: 1e-12 * eye for i, eye in eyes.items()}, eyes)

        leaves = jax.tree.leaves(params)
        return SoapState(namespace(*leaves).zeros((), "int32"), [slot(leaf) for leaf in leaves])

    def update(
        grads: PyTree,
        state: PyTree,
        params: PyTree = None,
        *,
        step: jax.Array | None = None,
        refreshes: bool = True,
        **_: object,
    ) -> tuple[PyTree, SoapState]:
        step = state.step if step is None else step
        leaves, structure = jax.tree.flatten(grads)
        clip = jnp.minimum(1, jax.lax.rsqrt(sum(jnp.vdot(leaf, leaf) for leaf in leaves) + 1e-12))
        taken = jnp.asarray(step + 1, clip.dtype)
        bias_correction = jnp.sqrt(1 - b2**taken) / (1 - b1**taken)
        named = jax.tree.leaves_with_path(params)
        updates, slots = [], []
        for grad, slot, (path, param) in zip(leaves, state.slots, named, strict=True):
            grad = clip * grad
            rotated = _rotate(grad, slot.bases)
            momentum = b1 * slot.momentum + (1 - b1) * rotated
            second_moment = b2 * slot.second_moment + (1 - b2) * rotated**2
            direction = _rotate(momentum / (jnp.sqrt(second_moment) + 1e-8), slot.bases, back=True)
            periodic = param.ndim > 2 and "embedding" in jax.tree_util.keystr(path[-1:])
            decay = weight_decay * param if param.ndim >= 2 and not periodic else 0
            updates.append(-learning_rate * (bias_correction * direction + decay))
            grams = {
                side: _GRAM_DECAY * gram
                + (1 - _GRAM_DECAY) * (grad.T @ grad if side else grad @ grad.T)
                for side, gram in slot.grams.items()
            }
            slots.append(_Slot(momentum, second_moment, grams, slot.bases))
        state = SoapState(state.step + 1, slots)
        state = refresh_if_due(state, step) if refreshes else state
        return jax.tree.unflatten(structure, updates), state

    return Soap(init, update)


def refresh_if_due(state: SoapState, steps: jax.Array) -> SoapState:
    """Turns the bases if one of these steps, just taken, calls for it; −1 stands for no step."""
    due = steps % jnp.where(steps < _EARLY_STEPS, _EARLY_PERIOD, _LATE_PERIOD) == _FIRST_REFRESH
    slots = jax.lax.cond(due.any(), lambda slots: list(map(_refresh, slots)), list, state.slots)
    return SoapState(state.step, slots)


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
    second_moment = _rotate(slot.second_moment, squared)
    return _Slot(_rotate(slot.momentum, turns), second_moment, slot.grams, bases)


_orthonormal = one_by_one(lambda matrix: jnp.linalg.qr(matrix)[0])
