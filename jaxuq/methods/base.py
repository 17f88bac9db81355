"""What every method takes, returns and implements."""

import abc
import dataclasses
import math
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import jax
import numpy as np

from jaxuq import functional, registry
from jaxuq.arrays import Array, Numeric, PyTree, as_rank, namespace, row_blocks
from jaxuq.calibration import HeldOut, on_host
from jaxuq.data.features import DenseLayout, Features
from jaxuq.data.folds import Fold
from jaxuq.distributions import Predictive
from jaxuq.distributions.mixture import member_loadings
from jaxuq.execution import blas, devices
from jaxuq.execution.programs import map_rows
from jaxuq.execution.runtime import Runtime
from jaxuq.likelihoods.base import OwnSupport
from jaxuq.packing import TreeLayout
from jaxuq.records import record, static
from jaxuq.settings import Settings, check_settings
from jaxuq.training.feed import Windows

State = TypeVar("State")
Details = dict[str, Any]  # Plain values, as JSON holds them.

_HELD_OUT_ROWS = 100_000  # Folds are added until about this many rows are held out in all.
_MOST_FOLDS = 10
POOL_PASSES = 64  # A row of the default takes about as much memory as this many passes.


class Start(NamedTuple):
    """Some of a network's "params" and "buffers", and whether they are innocent of these rows."""

    variables: PyTree
    is_unseen: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class Guidance:
    """What a user has told `fit` that only networks can follow.

    Attributes:
      layout: of a pytree of inputs, which x holds packed.
      start: weights to begin with.
      callback: gets a `Progress` as training goes.
      sweep: this fit's "learning_rate_factor" and "reg_weight", where several train side by side.
    """

    layout: TreeLayout | None = None
    start: Start | None = None
    callback: Callable[[Any], bool | None] | None = None
    sweep: Mapping[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Scaled rows to learn from.

    Attributes:
      x: the inputs in the method's encoding; by default an array [n, ...].
      y: [n, outputs]; or, for a network, dense [n, H, W, ...] with NaN for a gap.
      weight: [n], positive, with mean one.
      folds: each is to be predicted by a fit that saw none of its hidden rows.
      seed: entropy for everything random, as `np.random.default_rng` takes it.
      refit: whether a final fit trains on all rows. If not, the folds' fits predict together.
      calibrate: whether the method may correct its own uncertainty on the folds.
      runtime: where and how to run.
      guidance: for networks.
      windows: the rest of a stream, of which x is a sample; only networks read them.
    """

    x: PyTree
    y: np.ndarray
    weight: np.ndarray
    folds: Sequence[Fold] = ()
    seed: tuple[int, ...] = (0,)
    refit: bool = True
    calibrate: bool = True
    runtime: Runtime = dataclasses.field(default_factory=Runtime)
    guidance: Guidance = dataclasses.field(default_factory=Guidance)
    windows: Windows | None = None

    @property
    def all_rows(self) -> int:
        """About how many there are, with those of the windows."""
        return len(self.y) + (sum(self.windows.sizes) if self.windows else 0)

    @property
    def held(self) -> np.ndarray:
        """The held rows of all folds, in order."""
        return np.concatenate([*(fold.held for fold in self.folds), np.zeros(0, int)])

    @property
    def folds_cover_rows(self) -> bool:
        """Whether there are folds, and each row trains the fit of at least one."""
        hidden = np.concatenate([*(fold.hidden for fold in self.folds), np.zeros(0, int)])
        return bool(np.bincount(hidden, minlength=1).max() < len(self.folds))

    def rows_without(self, hidden: np.ndarray) -> np.ndarray:
        """The numbers of all other rows."""
        return np.delete(np.arange(len(self.y), dtype=np.int32), hidden)

    def training_part(self, fold: Fold) -> "Task":
        """The task of a fold's own fit."""
        rows = self.rows_without(fold.hidden)
        return self.replace(
            x=self.x[rows], y=self.y[rows], weight=self.weight[rows], folds=(), refit=True
        )

    def held_out(self, predictions: Sequence[Predictive]) -> HeldOut:
        """The folds' predictions, joined, beside their targets and weights."""
        held, joined = self.held, Predictive.concatenate(predictions)
        y, weight = self.y[held], self.weight[held]
        if y.ndim == 2:
            return HeldOut(joined, y, weight)
        known = np.nonzero(~np.isnan(y))  # Each position of a dense target counts as a row.
        return HeldOut(joined[known][:, None], y[known][:, None], weight[known[0]])

    def replace(self, **fields: Any) -> "Task":
        """A copy with some fields changed; other rows or another encoding end the windows."""
        if {"x", "y"} & set(fields):
            fields.setdefault("windows", None)
        return dataclasses.replace(self, **fields)


@dataclasses.dataclass(frozen=True, eq=False)
class Fit(Generic[State]):
    """What a method learned from a task and its folds.

    Attributes:
      state: of the final fit, or None if the task asked for none.
      held_out: the raw predictions of each fold's held rows.
      fold_states: of each fold's fit; empty where the final one stands for them.
      history: values for each epoch, by name.
      details: what was chosen or fitted.
      score: `calibration.quick_score` on the held-out rows, where training computed it.
    """

    state: State | None
    held_out: Sequence[Predictive]
    fold_states: Sequence[State] = ()
    history: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    details: Details = dataclasses.field(default_factory=dict)
    score: float | None = None

    def final_state(self) -> State:
        """The state, of a task that asked for a final fit."""
        assert self.state is not None
        return self.state


@dataclasses.dataclass(frozen=True, repr=False)
class Method(Settings, abc.ABC, Generic[State]):
    """A frozen dataclass that gives `train` and `predict`; all else has a default.

    The state is a pytree of NumPy arrays: dicts, tuples, or the class named as `Method[State]`.
    """

    # Whether, in a `Stack`, the folds' fits predict together in the place of a final one.
    pools_folds: ClassVar[bool] = False
    # A subclass that overrides one of these loses its parent's shortcuts, which would bypass it.
    _bypassed: ClassVar[tuple[str, ...]] = ("train", "predict")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in {"fit", "loss", "distribution", "head_width"} & set(vars(cls)):
            raise TypeError(
                f"{cls.__name__}.{name} would never be called: a method gives train and predict, "
                "and a loss belongs to a jaxuq.likelihoods.Likelihood"
            )
        if set(cls._bypassed) & set(vars(cls)) and "cross_fit" not in vars(cls):
            for name in ("cross_fit", "cross_fit_seeds", "stages"):
                setattr(cls, name, vars(cls).get(name, getattr(Method, name)))
        for base in vars(cls).get("__orig_bases__", ()):
            for state in filter(registry.is_record_class, typing.get_args(base)):
                registry.register_by_path(state)

    @abc.abstractmethod
    def train(self, task: Task) -> State:
        """Learns from all rows of the task."""

    @abc.abstractmethod
    def predict(self, state: State, x: PyTree) -> Predictive:
        """The raw prediction [n, outputs], for NumPy or JAX rows; it must be pure for JAX rows."""

    def encode(self, features: Features) -> Array | Features:
        """The inputs that `train` and `predict` get."""
        return features.dense

    def details(self, state: State) -> Details:
        """What `model.details` shows."""
        return {}

    def holds_rows(self, state: State) -> bool:
        """Whether training rows can be read from the state; assumed, unless a method knows not."""
        return True

    def cross_fit(self, task: Task) -> Fit[State]:
        """Trains once for each fold, and once more on all rows if the task asks for it."""
        states = [self.train(task.training_part(fold)) for fold in task.folds]
        pairs = zip(states, task.folds, strict=True)
        held_out = [self.predict(state, task.x[fold.held]) for state, fold in pairs]
        final = self.train(task.replace(folds=())) if task.refit else None
        details = self.details(states[0] if final is None else final)
        return Fit(final, held_out, states, details=details)

    def cross_fit_seeds(self, tasks: Sequence[Task]) -> list[Fit[State]]:
        """`cross_fit` for tasks that differ only in seed and folds."""
        runtimes = (task.runtime.within(f"seed {task.seed[0]}") for task in tasks)
        return [self.cross_fit(t.replace(runtime=r)) for t, r in zip(tasks, runtimes, strict=True)]

    def stages(self, task: Task) -> Iterator[Fit[State]]:
        """Ever better fits, so that a `Stack` can stop a part that has fallen behind."""
        yield self.cross_fit(task)

    def predict_folds(self, fitted: "Fitted[State]", x: PyTree) -> list[Predictive]:
        """What each fold's fit predicts; just one where the final fit stands for them all."""
        states = fitted.fold_states or fitted.final_states
        return [self.predict(state, x) for state in states]

    def loadings(self, state: State, x: PyTree) -> Array:
        """L [n, outputs, r], such that L(x) L(x′)ᵀ is the epistemic covariance of two rows.

        It may fall short of the whole; by default it is the part between a mixture's members.
        """
        return member_loadings(self.predict(state, x))

    def classifiers(self) -> "list[Method[Any]]":
        """Methods whose means, on a target of zeros and ones, estimate the probability of a one.

        They predict whether a row's target is exactly zero, or on a bound.
        """
        return [self]

    def fold_count(self, rows: int, calibrate: bool) -> int:
        """How many tenths of the rows to hold out, in turn."""
        return min(math.ceil(_HELD_OUT_ROWS / rows), _MOST_FOLDS) if calibrate else 0

    def wants_blas_threads(self, rows: int) -> bool:
        """True if the fit is linear algebra on the host, large enough to gain from threads."""
        return False

    def wants_scaled_inputs(self) -> bool:
        """False if a setting is given in the inputs' own units."""
        return True

    @property
    def support(self) -> OwnSupport | None:
        """See `Likelihood.support`."""
        return None

    @property
    def is_network(self) -> bool:
        """Whether it is one kind of network, which can take `init=`, a sweep or a dense target."""
        return False

    @property
    def reads_windows(self) -> bool:
        """Whether it learns from a stream's rows beyond those in memory."""
        return self.is_network

    @property
    def is_one_program(self) -> bool:
        """Whether an accelerator should compile its whole prediction, all parts and folds."""
        return False

    @property
    def takes_other_lengths(self) -> bool:
        """Whether new rows may be longer or shorter than those of training."""
        return False

    @property
    def widens_outside(self) -> bool:
        """Whether calibration widens its predictions outside the range of the training rows."""
        return False

    @property
    def recalls_matches(self) -> bool:
        """Whether, in a table whose rows recur, a new row may take the target of its copy."""
        return False

    @property
    def may_keep_rows(self) -> bool:
        """False to keep not even held-out targets or hashes of rows in the model."""
        return True

    def announce(self) -> None:
        """Warns, before training, of anything that the model will be unable to do."""

    def check(self) -> None:
        """Raises a TypeError if this object could train with other settings than it shows."""
        check_settings(self)


@record("jaxuq.Fitted")
class Fitted(Generic[State]):
    """A method with what it learned: a function from features to raw predictions.

    Attributes:
      state: of the final fit, or None where the folds' fits predict together.
      fold_states: of each fold's fit, where they are kept.
      method: gives them meaning.
    """

    state: State | None
    fold_states: tuple[State, ...]
    method: Method[State] = static()

    @classmethod
    def of(cls, method: Method[State], fit: Fit[State]) -> Self:
        """The part of a fit that predicts."""
        return cls(fit.state, tuple(fit.fold_states), method)

    @property
    def final_states(self) -> tuple[State, ...]:
        """The states that predict new rows."""
        return self.fold_states if self.state is None else (self.state,)

    @property
    def holds_rows(self) -> bool:
        """Whether training rows can be read from it."""
        return any(map(self.method.holds_rows, self.final_states))

    def predict(self, features: Features) -> Predictive:
        """The raw prediction [n, outputs]."""
        is_host = isinstance(features.numbers, np.ndarray)
        if is_host and self.method.is_one_program and devices.is_accelerator():
            rows = (features.numbers, features.missing, features.codes)
            return on_host(
                map_rows(_compiled_prediction, (self, features.layout), rows, POOL_PASSES)
            )
        x = self.method.encode(features)
        states = self.final_states
        if (stacked := self._stacked(x)) is not None:
            return functional.ensemble(self.method.predict, stacked, x)
        members = [self.method.predict(state, x) for state in states]
        return members[0] if len(members) == 1 else Predictive.mixture(members)

    def loadings(self, features: Features) -> Array:
        """See `Method.loadings`."""
        x, states = self.method.encode(features), self.final_states
        if len(states) == 1:
            return self.method.loadings(states[0], x)

        def of_fold(state: State) -> tuple[Array, Array]:
            return self.method.predict(state, x).mean(), self.method.loadings(state, x)

        if (stacked := self._stacked(x)) is not None:
            return equally_pooled_loadings(*jax.vmap(of_fold)(stacked))
        folds = zip(*map(of_fold, states), strict=True)
        return equally_pooled_loadings(*(namespace(*arrays).stack(arrays) for arrays in folds))

    def _stacked(self, x: PyTree) -> State | None:
        """The folds' states along one axis, if JAX can trace them once and not once for each."""
        states = self.final_states
        if len(states) == 1 or not isinstance(x, jax.Array) or not _can_stack(states):
            return None
        return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *states)

    def predict_folds(self, features: Features) -> list[Predictive]:
        """The raw prediction of each fold's fit."""
        return self.method.predict_folds(self, self.method.encode(features))


def pooled_loadings(
    means: Sequence[Array], loadings: Sequence[Array], shares: Sequence[Numeric]
) -> Array:
    """Those of a mixture, from its members' means, loadings and weights."""
    xp, weights = namespace(*means), [as_rank(share, means[0].ndim) for share in shares]
    centre = sum(weight * mean for weight, mean in zip(weights, means, strict=True))
    columns = [
        weight[..., None] ** 0.5 * xp.concatenate([(mean - centre)[..., None], own], -1)
        for weight, mean, own in zip(weights, means, loadings, strict=True)
    ]
    return xp.concatenate(columns, -1)


def equally_pooled_loadings(means: Array, loadings: Array) -> Array:
    """The same for equal weights, from arrays that lead with the members."""
    xp = namespace(means)
    each = xp.concatenate([(means - means.mean(0, keepdims=True))[..., None], loadings], -1)
    columns = len(each) * each.shape[-1]
    return xp.moveaxis(each, 0, -2).reshape(*means.shape[1:], columns) / len(each) ** 0.5


def predict_in_blocks(predict: Callable[[Array], Predictive], x: Array, width: int) -> Predictive:
    """Bounds the memory of a prediction on host rows, whose temporaries are `width` wide."""
    if not isinstance(x, np.ndarray):
        return predict(x)
    first, *others = row_blocks(len(x), width)
    parts = [predict(x[first])]  # Alone, so that what a state computes on first use is shared.
    if not others:
        return parts[0]
    with blas.one_thread():
        parts += Runtime(threads=devices.cores()).map(lambda rows: predict(x[rows]), others)
    return Predictive.concatenate(parts)


@jax.jit
def _compiled_prediction(state: tuple[Fitted[Any], DenseLayout], rows: PyTree) -> Predictive:
    fitted, layout = state
    numbers, missing, codes = rows
    return fitted.predict(Features(numbers, missing, codes, layout))


def _can_stack(states: Sequence[PyTree]) -> bool:
    flattened = [jax.tree.flatten(state) for state in states]
    return len({(tree, tuple(map(np.shape, leaves))) for leaves, tree in flattened}) == 1
