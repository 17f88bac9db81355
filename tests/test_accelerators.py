"""What a GPU or a TPU would run: from lowered programs, and with the platform mocked."""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fitted, problem, quick
from jax.extend import core
from jaxuq_experiments import run as runner

import jaxuq
from jaxuq import methods
from jaxuq.cli import shell
from jaxuq.execution import programs
from jaxuq.execution.layout import Layout
from jaxuq.model import serving
from jaxuq.training import Training, compiling, step

(X, Y), NEW = problem(), problem(700, seed=1)[0]


@pytest.fixture
def platform(monkeypatch):
    return lambda name: monkeypatch.setattr(jax, "default_backend", lambda: name)


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for value in jax.tree.leaves(dict(equation.params)):
            if isinstance(inner := getattr(value, "jaxpr", value), core.Jaxpr):
                yield from equations(inner)


def test_no_step_waits_for_a_branch_or_a_traced_loop():
    objective = quick("student_t", training=Training()).plan().objective
    shapes = ((64, 3), (64, 1), (64,))
    data = step.Batch(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
    mesh = Layout.plan(jaxuq.Runtime(), 2, 32, 1, 1).mesh
    program, arguments, _ = compiling.advance(
        objective, mesh, compiling.Chunk(2, 40, 32, True), data
    )
    whole = list(equations(program.trace(*arguments).jaxpr.jaxpr))
    (block,) = [e for e in whole if e.params.get("length") == step.BLOCK_STEPS]
    inside = {e.primitive.name for e in equations(block.params["jaxpr"].jaxpr)}
    assert "dot_general" in inside and not inside & {"while", "cond", "qr", "geqrf"}
    assert "cond" in {e.primitive.name for e in whole}  # The refresh, between blocks.


def test_fixed_blocks_take_exactly_the_steps_that_a_cpu_does(platform):
    method = quick("log_std", 3, training=Training(3, 64))
    usual = jaxuq.fit(X, Y, method, calibrate=False)
    platform("gpu")
    blocked = jaxuq.fit(X, Y, method, calibrate=False)
    assert usual.details["steps"] % step.BLOCK_STEPS
    np.testing.assert_allclose(blocked.history["loss"], usual.history["loss"], rtol=1e-2)


@pytest.mark.parametrize(("given", "wanted"), [(None, "HIGHEST"), ("tensorfloat32", "HIGH,")])
def test_training_multiplies_in_float32_unless_the_caller_says_otherwise(
    given, wanted, monkeypatch
):
    texts, compile_it = [], programs.Program.compile
    monkeypatch.setattr(
        programs.Program, "compile", lambda self: texts.append(self.text()) or compile_it(self)
    )
    method = quick("point", 1, network=jaxuq.networks.MLP((3,)))
    with jax.default_matmul_precision(given):
        jaxuq.fit(X, Y, method, calibrate=False)
    products = [line for line in "".join(texts).splitlines() if "dot_general" in line]
    assert products and all(wanted in line for line in products)


def test_an_accelerator_predicts_in_blocks_at_least_as_large_as_a_cpus(platform):
    sizes = [(rows, passes) for rows in (1, 200, 3_000, 10**6) for passes in (1, 30, 64)]
    usual = [programs.block_size(*size) for size in sizes]
    platform("tpu")
    assert all(programs.block_size(*s) >= u for s, u in zip(sizes, usual, strict=True))
    assert programs.block_size(10**6, 1) > 100_000


def test_the_defaults_intervals_are_one_program_that_agrees_with_the_host(platform, monkeypatch):
    model, calls, program = fitted("auto"), [], serving._by_row
    expected = model.intervals(NEW, 0.8, quantiles=[0.3, 0.6])
    np.testing.assert_array_equal(expected["upper"], model.predict(NEW).interval(0.8)[1])
    monkeypatch.setattr(serving, "_by_row", lambda *args: calls.append(1) or program(*args))
    platform("gpu")
    for name, values in model.intervals(NEW, 0.8, quantiles=[0.3, 0.6]).items():
        np.testing.assert_allclose(values, expected[name], atol=2e-3)
    assert len(calls) == 1
    np.testing.assert_allclose(model.predict(NEW).stddev(), expected["std"], atol=2e-3)


@pytest.mark.parametrize("name", ["gpu", "tpu"])
def test_a_gp_fits_where_jax_has_no_cpu(name, platform, monkeypatch):
    expected, local = jaxuq.fit(*problem(90), "gp").predict(NEW), jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local()

    platform(name)
    monkeypatch.setattr(jax, "local_devices", without_cpu)
    p = jaxuq.fit(*problem(90), "gp").predict(NEW)
    assert np.abs((p.mean() - expected.mean()) / expected.stddev()).max() < 0.05


@pytest.mark.parametrize("method", ["gp", methods.LocalGP()], ids=str)
def test_on_a_tpu_a_gp_with_little_noise_agrees_with_predict(method, platform):
    x, new = np.linspace(-3, 3, 150)[:, None], np.linspace(-2.9, 2.9, 40)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 1e-3, 150)
    model = jaxuq.fit(x, y, method, calibrate=False)
    expected = model.predict(new)
    platform("tpu")
    mean, _, epistemic = jax.jit(lambda x: model.apply(x).moments())(new)
    assert np.abs((np.asarray(mean) - expected.mean()) / expected.stddev()).max() < 0.05
    np.testing.assert_allclose(epistemic, expected.epistemic_variance(), rtol=0.05)
    slope = jax.grad(lambda x: model.apply(x).mean().sum())(jnp.asarray(new))
    np.testing.assert_allclose(slope, np.cos(new), atol=0.03)


def test_a_checkpoint_resumes_on_another_number_of_cores(tmp_path, monkeypatch):
    method, runtime = (
        quick("ensemble", 4, size=4),
        jaxuq.Runtime(threads=1, checkpoint_dir=tmp_path),
    )
    first = jaxuq.fit(X, Y, method, calibrate=False, runtime=runtime)
    monkeypatch.delattr("jaxuq.training.loop.Trainer._chunk")  # Nothing is left to train.
    again = jaxuq.fit(
        X, Y, method, calibrate=False, runtime=dataclasses.replace(runtime, threads=4)
    )
    np.testing.assert_array_equal(again.predict(NEW).mean(), first.predict(NEW).mean())


def test_a_job_of_several_processes_keeps_no_compilation_cache(monkeypatch):
    kept = []
    monkeypatch.setattr(shell, "keep_compiled_programs", lambda: kept.append(True))
    for name in ("run", "_start_logging"):
        monkeypatch.setattr(runner, name, lambda *_: None)
    runner.main(["--study=concrete", "--out=unused", "--distributed"])
    assert not kept
    runner.main(["--study=concrete", "--out=unused"])
    assert kept


def test_the_benchmark_reports_a_device_that_differs(monkeypatch, tmp_path, request):
    monkeypatch.setattr(sys, "path", [*sys.path, str(request.config.rootpath)])
    from benchmarks import accelerator

    accelerator.write_references(tmp_path, "linear")
    assert accelerator.check("linear", tmp_path)["passed"]
    np.save(tmp_path / "linear.npy", 1.02 * np.load(tmp_path / "linear.npy"))
    assert not accelerator.check("linear", tmp_path)["passed"]
