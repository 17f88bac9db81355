"""Rewrites a version 1 document as version 2, with the constants that version 1 left unsaid."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxuq.data.imputation import DRAWS, latin_hypercube
from jaxuq.storage.archive import Json

_INDICATORS = 100
_PROBE_ROWS = 4
_TAGS = {
    "Column": "Column",
    "Training": "Training",
    "MLP": "networks.MLP",
    "Hyperparameter": "kernels.Hyperparameter",
    "Posterior": "methods.KernelPosterior",
    "Weights": "methods.LinearPosterior",
    "TargetScaling": "TargetScaling",
    "Reference": "ShiftReference",
    "Calibration": "Calibration",
}
_MEMBER_ARRAYS = {
    "method.Point": {"noise": "noise_std"},
    "method.Laplace": {"noise": "mse", "spread": "variances"},
    "method.Evidential": {"noise": "mse"},
}


def from_version_1(
    document: dict[str, Json], read: Callable[[str], np.ndarray]
) -> tuple[dict[str, Json], Callable[[str], np.ndarray]]:
    """The upgraded document, and a reader of its arrays."""
    upgrade = _Upgrade(read)
    old, custom = document["model"]["fields"], document.get("network")
    schema, dense_shape = upgrade.schema(old["columns"], old["scaling"]["fields"])
    target = old["target"]["fields"]
    factor = read(str(target["factor"]["array"]))
    _require(np.all(factor > 0), "the target's scale is not positive")
    block = _record(
        "Block",
        fitted=upgrade.fitted(old["method"], old["state"]),
        calibration=_plain(old["calibration"]),
        target=_record("TargetScaling", shift=target["shift"], factor=upgrade.array(factor)),
        shapings={"tuple": [_record("Shaping")] * len(factor)},
        hurdles={"tuple": []},
        outputs={"tuple": list(range(len(factor)))},
    )
    predictor = _record("Predictor", blocks={"tuple": [block]})
    kept = ("rows", "targets", "scores", "details", "history", "notes", "reference")
    summary = _record(
        "Summary",
        flat=target["flat"],
        support={"tuple": [_record("Support")] * len(factor)},
        **{name: _plain(old[name]) for name in kept},
    )
    scores = old["conformal_scores"]
    if scores is not None:
        values = read(str(scores["fields"]["values"]["array"]))
        values_node = upgrade.array(values.reshape(len(values), -1))
        scores = _record("ConformalScores", values=values_node, arm_level=0.05)
    model = _record(
        "Model", schema=schema, predictor=predictor, summary=summary, conformal_scores=scores
    )
    probe = {"features": upgrade.probe(dense_shape, old["scaling"]["fields"]["std"] is None)}
    if custom:
        probe["means"] = custom["probe"]
    networks = [custom["class"]] if custom else []
    return {"model": model, "probe": probe, "networks": networks}, upgrade.read


class _Upgrade:
    """The steps that need arrays, old or new."""

    def __init__(self, read: Callable[[str], np.ndarray]) -> None:
        self._old, self._new = read, dict[str, np.ndarray]()

    def read(self, name: str) -> np.ndarray:
        return self._new.pop(name) if name in self._new else self._old(name)

    def array(self, values: Any, dtype: type | None = None) -> Json:
        name = f"new-{len(self._new)}"
        self._new[name] = np.asarray(values, dtype)
        return {"array": name}

    def schema(self, columns: Json, scaling: Json) -> tuple[Json, tuple[int, ...]]:
        """Version 1 scaled one matrix, with each category's indicators in its column's place."""
        shape = tuple(scaling["shape"]["tuple"])
        mean, std, gaps = (
            None if scaling[name] is None else self._old(str(scaling[name]["array"]))
            for name in ("mean", "std", "gaps")
        )
        assert mean is not None and gaps is not None
        _require(mean.shape == shape[-1:], "the inputs' means do not fit their shape")
        _require(std is None or (std.shape == mean.shape and np.all(std > 0)), "a bad input scale")
        category, level, is_indicator, categories = [], list[int](), [], 0
        level_counts = []
        for column in (node["fields"] for node in columns["tuple"]) if columns else ():
            if column["kind"] == "category":
                levels = len(column["levels"]["tuple"])
                width = 1 if levels == 2 else min(levels, _INDICATORS)
                category += [categories] * width
                level += range(width)
                categories += 1
                level_counts.append(min(levels, _INDICATORS))
            else:
                width = 1 + 2 * len(column["cycles"]["tuple"])
            is_indicator += [column["kind"] == "category"] * width
        indicators = np.array(is_indicator or [False] * shape[-1])
        numbers = np.flatnonzero(~indicators)
        places = np.r_[numbers, np.flatnonzero(indicators), len(mean) + np.arange(len(gaps))]
        gaps_among_numbers = np.searchsorted(numbers, gaps)
        layout = _record(
            "DenseLayout",
            category=self.array(category, np.int32),
            level=self.array(level, np.int32),
            share=self.array(mean[indicators]),
            gaps=self.array(gaps_among_numbers, np.int32),
            order=self.array(np.argsort(places), np.int32),
            centred=std is not None,
        )
        std_node = None if std is None else self.array(std[numbers])
        schema = _record(
            "Schema",
            scaling=_record(
                "InputScaling", mean=self.array(mean[numbers]), std=std_node, limit=1e6
            ),
            layout=layout,
            shape={"tuple": [*shape[:-1], len(numbers) + categories]},
            columns=_plain(columns),
            imputer=self._imputer(len(numbers), gaps_among_numbers, level_counts)
            if std is not None and len(shape) == 1
            else None,
        )
        return schema, (*shape[:-1], shape[-1] + len(gaps))

    def fitted(self, method: Json, state: Json) -> Json:
        folds = []
        if method["type"] == "method.Auto":
            state = self._pool(state["fields"])
        elif isinstance(state, dict) and state["type"] == "Networks":
            member = method["fields"].get("member", method)
            final, folds = (
                [_members(member, arrays) for arrays in state["fields"][name]]
                for name in ("final", "folds")
            )
            state = final[0] if final else None
        else:
            state = _plain(state)
        return _record("Fitted", state=state, fold_states={"tuple": folds}, method=_plain(method))

    def probe(self, shape: tuple[int, ...], unscaled: bool) -> Json:
        """The dense rows at which version 1 recorded a custom module's means."""
        rows = 1 + np.sin(np.arange(_PROBE_ROWS * np.prod(shape))).reshape(_PROBE_ROWS, *shape)
        nothing = {n: self.array([], np.int32) for n in ("category", "level", "share", "gaps")}
        return _record(
            "Features",
            numbers=self.array(rows, np.int32 if unscaled else float),
            missing=self.array(np.zeros(rows.shape, bool)),
            codes=self.array(np.zeros((_PROBE_ROWS, 0), np.int32)),
            layout=_record("DenseLayout", **nothing),
        )

    def _imputer(self, numbers: int, gaps: np.ndarray, level_counts: list[int]) -> Json:
        """Version 1 kept only means and scales, so a missing input is an independent normal one."""
        levels = (np.arange(DRAWS)[:, None] + 0.5) / DRAWS
        normal = np.vectorize(statistics.NormalDist().inv_cdf)(levels)
        draws = latin_hypercube(np.c_[np.tile(normal, numbers), levels * np.array(level_counts)])
        residuals, codes = draws[:, :numbers], draws[:, numbers:]
        return _record(
            "Imputer",
            residuals=self.array(residuals),
            codes=self.array(codes, np.int32),
            centre=self.array(np.zeros(numbers)),
            scale=self.array(np.ones(numbers)),
            precision=None,
            learned=self.array(np.isin(np.arange(numbers), gaps)),
        )

    def _pool(self, parts: Json) -> Json:
        stack, methods = parts["stack"]["fields"], parts["methods"]
        pooling = _record(
            "methods.Pooling",
            logits=stack["logits"],
            mean_log_std=stack["usual"],
            precision_exponent=stack["focus"],
            mean_spread=stack["spread"],
            width=stack["width"],
        )
        return _record(
            "methods.Pool",
            parts={"tuple": [self.fitted(*p) for p in zip(methods, parts["states"], strict=True)]},
            calibrations={"tuple": _plain(parts["calibrations"])},
            pooling=pooling,
            narrowing=parts["narrowing"],
            names={"tuple": [f"part {number}" for number in range(len(methods))]},
        )


def _members(method: Json, arrays: Json) -> Json:
    """A neural method's class and fields become its likelihood and inference."""
    kind, fields = method["type"], _plain(method)["fields"]

    def head(name: str, *kept: str, **constants: float) -> Json:
        return _record(f"likelihoods.{name}", **{key: fields[key] for key in kept}, **constants)

    likelihood, inference = head("SquaredError"), _record("methods.SingleFit")
    match kind:
        case "method.Gaussian":
            likelihood = head("Gaussian", "parameterization", "beta")
        case "method.StudentT":
            likelihood = head("StudentT", "components", "df", "beta", mode_span=1.0)
        case "method.PPO":
            likelihood = head("Policy", "reward", log_std_bound=5.0)
        case "method.Evidential":
            likelihood = head("Evidential", "regularizer", "alpha_offset")
            if fields["leverage"]:
                inference = _record("methods.Leverage", most_features=256)
        case "method.Laplace":
            inference = _record("methods.LastLayerLaplace")
        case "method.MCDropout":
            inference = _record("methods.Dropout", rate=fields["rate"], passes=fields["passes"])
    # Version 1 hashed the dropout masks of every module, not only of the MLP.
    network = _record("networks.HashedDropout", module=fields["network"])
    renamed = _MEMBER_ARRAYS.get(kind, {})
    return _record(
        "methods.Members",
        arrays={"dict": {renamed.get(name, name): a for name, a in arrays["dict"].items()}},
        architecture=_record(
            "methods.Architecture", network=network, likelihood=likelihood, inference=inference
        ),
    )


def _plain(node: Json) -> Json:
    """A node whose classes changed only their names."""
    match node:
        case list():
            return [_plain(item) for item in node]
        case {"tuple": items}:
            return {"tuple": _plain(items)}
        case {"dict": items}:
            return {"dict": {key: _plain(item) for key, item in items.items()}}
        case {"unsaved": "network"}:
            return node | {"number": 0}
        case {"type": name, "fields": old}:
            fields = {key: _plain(item) for key, item in old.items()}
            if name == "Calibration":
                fields["df_range"] = {"tuple": [3.0, 1e6]}
            if name == "method.MCDropout":  # Its rate overruled an MLP's own.
                network = fields["network"]
                network.get("fields", network)["dropout"] = fields["rate"]
            family, _, rest = name.partition(".")
            return _record(f"{family}s.{rest}" if rest else _TAGS[name], **fields)
    return node


def _record(name: str, /, **fields: Json) -> Json:
    return {"type": f"jaxuq.{name}", "version": 1, "fields": fields}


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
