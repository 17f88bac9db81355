"""The programs that start runs and advance them, compiled once for each shape."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxuq.arrays import PyTree
from jaxuq.execution import devices, memory
from jaxuq.execution.contexts import Contexts
from jaxuq.execution.layout import Layout
from jaxuq.execution.programs import Program
from jaxuq.training import step
from jaxuq.training.step import Batch, Objective

_struct = jax.ShapeDtypeStruct


class Chunk(NamedTuple):
    """What one call of the compiled program covers.

    Attributes:
      runs: side by side.
      steps: at most.
      batch_size: rows in a step.
      fixed_blocks: see `step.advance`.
      is_brief: whether compiling would take about as long as all the training.
    """

    runs: int
    steps: int
    batch_size: int
    fixed_blocks: bool = False
    is_brief: bool = False


def begin(objective: Objective, mesh: Mesh, chunk: Chunk, data: Batch) -> Program:
    """From a group's seeds to its state; `data` holds shapes."""
    by_run = Layout(chunk.runs, chunk.runs, mesh).sharding("runs")
    function = jax.vmap(functools.partial(_begin, objective, data))
    program = jax.jit(function, in_shardings=by_run, out_shardings=by_run)
    seeds = _struct((chunk.runs, 2), np.uint32)
    return Program(program, (seeds,), devices.quick_compiling(runs_once=True))


def advance(objective: Objective, mesh: Mesh, chunk: Chunk, data: Batch) -> Program:
    """`step.advance` for a group."""
    layout = Layout(chunk.runs, chunk.runs, mesh)
    by_run, shared = layout.sharding("runs"), layout.sharding()
    program = jax.jit(
        jax.vmap(_advance(objective, chunk), (0, 0, 0, 0, None, None, None)),
        in_shardings=(*[by_run] * 3, layout.sharding("runs", None, "batch"), *[shared] * 3),
        out_shardings=by_run,
    )
    own, common = _arguments(objective, chunk, data)
    own = jax.tree.map(lambda leaf: _struct((chunk.runs, *leaf.shape), leaf.dtype), own)
    return Program(program, own + common, devices.quick_compiling() if chunk.is_brief else None)


@functools.lru_cache(maxsize=128)
def compiled(
    program: Callable[[Objective, Mesh, Chunk, Batch], Program],
    objective: Objective,
    mesh: Mesh,
    chunk: Chunk,
    data: Batch,
    contexts: Contexts,
) -> Callable[..., PyTree]:
    """The executable of `begin` or `advance` under these contexts."""
    with contexts.entered():
        executable = program(objective, mesh, chunk, data).compile()
    memory.release()
    return executable


def fingerprint(objective: Objective, batch_size: int, data: Batch) -> str:
    """Equal for trainings that compute the same, on whatever cores and devices."""
    chunk = Chunk(1, 1, batch_size)
    own, common = _arguments(objective, chunk, data)
    programs = (
        Program(jax.jit(functools.partial(_begin, objective, data)), own[1:2]),
        Program(jax.jit(_advance(objective, chunk)), own + common),
    )
    return "".join(program.digest() for program in programs)


@functools.lru_cache(maxsize=128)
def state_shapes(objective: Objective, data: Batch, contexts: Contexts) -> step.Carry:
    """Of one run."""
    with contexts.entered():
        return jax.eval_shape(functools.partial(_begin, objective, data), _struct((2,), np.uint32))


def _begin(objective: Objective, data: Batch, seed: jax.Array) -> step.Carry:
    two_rows = (jax.numpy.zeros((2, *array.shape[1:]), array.dtype) for array in data)
    return step.begin(objective, seed, Batch(*two_rows))


def _advance(objective: Objective, chunk: Chunk) -> Callable[..., tuple[step.Carry, jax.Array]]:
    # Unless asked, a TPU multiplies float32 as bfloat16, and a GPU as TF32.
    precision = Contexts.current().default_matmul_precision
    if precision is None and objective.training.precision == "float32":
        precision = "highest"

    def advance(*arguments: PyTree) -> tuple[step.Carry, jax.Array]:
        with jax.default_matmul_precision(precision):
            return step.advance(objective, chunk.fixed_blocks, *arguments)

    return advance


def _arguments(
    objective: Objective, chunk: Chunk, data: Batch
) -> tuple[tuple[PyTree, ...], tuple[PyTree, ...]]:
    """The shapes of one run's own arguments to `step.advance`, and of those that all share."""
    state = state_shapes(objective, data, Contexts.current())
    carry = jax.tree.map(lambda leaf: _struct(leaf.shape, leaf.dtype), state)
    rows = _struct((chunk.steps, chunk.batch_size), np.int32)
    own = (carry, _struct((2,), np.uint32), _struct((2,), np.float32), rows)
    return own, (data, _struct((chunk.steps,), np.float32), _struct((2,), np.int32))
