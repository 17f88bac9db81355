"""Likelihoods, methods and kernels from outside the package, and what editors see."""

import copy
import dataclasses
import pickle
import re
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from helpers import NETWORK, problem, python, recipe

import jaxuq
from jaxuq import Predictive, likelihoods, methods, testing

ROOT = Path(__file__).parent.parent
X, Y = problem()


def test_the_docs_page_runs_and_its_models_open_in_another_process(tmp_path):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    *definitions, usage = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "acme.py").write_text("\n".join(definitions), encoding="utf-8")
    report = "\nprint(*model.predict(x[:3]).stddev())"
    first = python(f"from acme import *\n{usage}{report}", cwd=tmp_path)
    again = """
import jaxuq, helpers
x = helpers.problem()[0]
try:
    jaxuq.load("model.jaxuq")
except ValueError as error:
    print(error)
import acme
model = jaxuq.load("model.jaxuq")
"""
    refusal, second = python(again + report, cwd=tmp_path).splitlines()
    assert re.search(r"'acme\.\w+' of version 1; import the module", refusal)
    assert second == first.strip()


class Level(NamedTuple):
    mean: np.ndarray
    std: np.ndarray


@dataclasses.dataclass(frozen=True)
class Constant(methods.Method[Level]):
    """Nobody registered it, or its state."""

    shift: float = 0.0

    def train(self, task):
        return Level(task.y.mean(0) + self.shift, task.y.std(0))

    def predict(self, state, x):
        return Predictive.normal(0 * x[:, :1] + state.mean[None], state.std)


def test_an_unregistered_method_saves_pickles_and_copies(tmp_path):
    model = jaxuq.fit(X, Y, Constant(1.0), calibrate=False)
    model.save(tmp_path / "m")
    copies = (jaxuq.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model))
    for again in copies:
        assert again.method == Constant(1.0)
        np.testing.assert_allclose(again.predict(X[:2]).mean(), Y.mean() + Y.std())


def test_check_method_names_the_broken_rule():
    @dataclasses.dataclass(frozen=True)
    class Leaky(Constant):
        def predict(self, state, x):
            return super().predict(state, x).affine(0.01 * x.mean(), 1.0)

    testing.check_method(Constant())
    with pytest.raises(AssertionError, match="does not depend on the rows beside it"):
        testing.check_method(Leaky())


def test_settings_outside_the_fields_are_refused_at_once():
    class Plain(methods.Gaussian):
        def __init__(self, strength=1.0):
            super().__init__()
            self.strength = strength

    with pytest.raises(TypeError, match="Plain has an __init__ of its own"):
        jaxuq.fit(X, Y, Plain(2.0))

    @dataclasses.dataclass(frozen=True)
    class Hidden(methods.Linear):
        def __init__(self, strength=1.0):
            object.__setattr__(self, "strength", strength)

    with pytest.raises(TypeError, match=r"Hidden\.strength is not a field"):
        jaxuq.fit(X, Y, Hidden(2.0))
    with pytest.raises(TypeError, match="would never be called"):
        type("Old", (methods.Gaussian,), {"loss": lambda self, raw, y, drawn: raw})


def test_overriding_a_built_in_method_is_never_bypassed():
    @dataclasses.dataclass(frozen=True)
    class Doubled(methods.Linear):
        def train(self, task):
            return super().train(task.replace(y=2 * task.y))

    plain, doubled = (jaxuq.fit(X, Y, m, scale_target=False) for m in ("linear", Doubled()))
    np.testing.assert_allclose(doubled.predict(X).mean(), 2 * plain.predict(X).mean())
    assert doubled.scores["rmse"] > 3 * plain.scores["rmse"]


def test_a_likelihood_of_the_wrong_shape_is_named_before_training():
    @dataclasses.dataclass(frozen=True)
    class Summed(likelihoods.SquaredError):
        def loss(self, raw, y):
            return super().loss(raw, y).sum(-1)

    with pytest.raises(ValueError, match=r"Summed.loss must have the target's shape"):
        jaxuq.fit(X, Y, methods.Neural(likelihood=Summed()))


def define(version, offset=0.0):
    """Two releases of one likelihood, whose field was renamed in the second."""

    def upgrade(fields, old):
        return {"std": fields["sigma"]}

    def predictive(self, raw):
        return Predictive.normal(raw + offset, self.sigma if version == 1 else self.std)

    kind = dataclasses.make_dataclass(
        "Fixed",
        [("sigma" if version == 1 else "std", float, 1.0)],
        bases=(likelihoods.Likelihood,),
        namespace={"width": 1, "loss": lambda _, raw, y: (raw - y) ** 2, "predictive": predictive},
        frozen=True,
    )
    return jaxuq.register("tests.fixed", version=version, upgrade=upgrade)(kind)


def test_a_record_is_upgraded_and_changed_code_is_noticed(tmp_path):
    method = methods.Neural(likelihood=define(1)(0.3), network=NETWORK, training=recipe(2))
    jaxuq.fit(X, Y, method, calibrate=False).save(path := tmp_path / "m")
    newer = define(2)
    assert jaxuq.load(path).method.likelihood == newer(0.3)
    assert methods.get("tests.fixed") == methods.Neural(likelihood=newer())
    define(2, offset=1.0)
    with pytest.raises(ValueError, match="differs from the one that the model was saved with"):
        jaxuq.load(path)
    with pytest.raises(ValueError, match="already stands for Fixed"):
        jaxuq.register("tests.fixed")(Constant)


def test_a_model_is_a_pytree_of_its_weights():
    model = jaxuq.fit(X, Y, "linear")
    slopes = jax.grad(lambda m: m.apply(X[0]).mean(), allow_int=True)(model)
    assert slopes.predictor.blocks[0].target.shift == pytest.approx([1])
    placed = jax.device_put(model)
    assert placed.scores == model.scores
    np.testing.assert_allclose(placed.predict(X).mean(), model.predict(X).mean(), atol=1e-5)


def test_a_type_checker_catches_misspelt_keywords(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    calls = [
        "jaxuq.fit(x, x, {})|seed=1",
        "jaxuq.fit_seeds(x, x, seeds=[1], {})|calibrate=False",
        "jaxuq.losses.beta_nll(x, x, x, {})|beta=1.0",
        "jaxuq.methods.Evidential({})|reg_weight=0.1",
        "jaxuq.methods.Ensemble({})|size=2",
        "jaxuq.methods.GP({})|noise=0.1",
        "jaxuq.kernels.RBF({})|per_input=True",
        "jaxuq.metrics.accuracy(x, x, {})|within=0.1",
    ]
    pairs = [call.split("|") for call in calls]
    lines = [form.format(prefix + keyword) for form, keyword in pairs for prefix in ("", "x")]
    (tmp_path / "use.py").write_text("import jaxuq, numpy; x = numpy.ones(3)\n" + "\n".join(lines))
    monkeypatch.chdir(ROOT)  # To share the cache, and the settings, of the project's own check.
    report = api.run([str(tmp_path / "use.py"), "--follow-imports=silent"])[0]
    errors = re.findall(r"use.py:(\d+): error: (Unexpected keyword)?", report)
    assert errors == [(str(line), "Unexpected keyword") for line in range(3, 2 + len(lines), 2)]
