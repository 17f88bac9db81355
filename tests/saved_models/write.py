"""Writes the fixtures of a new format version. Those of a released version never change."""

import json
from pathlib import Path

import numpy as np
import optax
import pandas as pd

import jaxuq
from jaxuq import methods
from jaxuq.networks import MLP
from jaxuq.storage import archive
from jaxuq.training import Training

small = MLP((4,), periodic=1.0, soft_clip=3.0)
network = methods.StudentT(components=2, network=small, training=Training(max_steps=600))
SMALL_STACK = methods.Stack({"network": network, "gp": "gp", "linear": "linear"})
folder = Path(__file__).parent / f"v{archive.FORMAT_VERSION}"
folder.mkdir()
random = np.random.default_rng(0)
frame = pd.DataFrame(
    {
        "size": np.where(random.random(60) < 0.1, np.nan, random.normal(size=60).round(2)),
        "kind": random.choice(["red", "green", "blue"], 60),
        "new": random.choice(["yes", "no"], 60),
        "day": pd.date_range("2020-01-01", periods=60).strftime("%Y-%m-%d"),
    }
).sample(frac=1, random_state=0)
y = np.sin(2 * frame["size"].fillna(0)) + (frame["kind"] == "red") + random.normal(0, 0.3, 60)
frame[:6].to_csv(folder / "rows.csv", index=False)
neural = {"network": MLP((4, 4)), "training": Training(50, 32, optax.adam(0.02))}
FEW_DRAWS = {"swag": {"draws": 2}, "variational": {"draws": 2}, "mcmc": {"draws": 2, "members": 1}}
expected = {}
for name in methods.NAMES:
    method = methods.get(name)
    if name not in ("neighbors", "deep_kernel") and isinstance(
        getattr(method, "member", method), methods.Neural
    ):
        method = methods.get(name, **neural, **FEW_DRAWS.get(name, {}))
    if name == "deep_kernel":
        method = methods.DeepKernel(2, 8, **neural)
    model = jaxuq.fit(frame[20:], y[20:], SMALL_STACK if name == "auto" else method)
    model = model.conformalize(frame[:20], y[:20])
    model.save(folder / f"{name}.jaxuq")
    p = model.predict(frame[:6])
    expected[name] = np.round(
        [p.mean(), p.stddev(), p.epistemic_variance(), *p.interval(0.8)], 6
    ).tolist()
(folder / "expected.json").write_text(json.dumps(expected) + "\n")
