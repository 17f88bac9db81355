"""What a user can say about training, and the defaults for the rest."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Literal

import cloudpickle
import numpy as np

from jaxuq.errors import check_choice, check_count
from jaxuq.registry import register

if TYPE_CHECKING:  # Slow to import, and prediction does without it.
    import optax

Precision = Literal["float32", "bfloat16"]
_SHORTEST_CYCLE = 30
_CYCLE_GROWTH = 3
_WARM_UP_SHARE = 0.05
_SLOW_OPTIMIZER_STEPS = 10  # A user's optimiser may need this many times the steps of SOAP.


@register("jaxuq.Training")
@dataclasses.dataclass(frozen=True)
class Training:
    """How a network is trained. What is given runs exactly as given; the rest is chosen.

    Attributes:
      epochs: passes over the rows. None trains in cycles, each three times longer than the one
        before, and keeps the one that scores best on held-out rows.
      batch_size: rows in a step; an epoch's short last batch is kept. None chooses by size.
      optimizer: any optax optimiser. None is `optimizers.soap`, which gets warm-up and cosine
        decay whether it is named or not.
      weight_decay: for the default optimiser.
      max_steps: the most steps to take when `epochs` is None. None chooses by size.
      precision: "float32", or "bfloat16" for the network, with weights and losses in float32.
      frozen: weights that keep their start, by the first parts of their paths in `Model.weights`,
        such as "network/encoder".
    """

    epochs: int | None = None
    batch_size: int | None = None
    optimizer: "optax.GradientTransformation | None" = dataclasses.field(
        default=None, compare=False
    )
    weight_decay: float = 0.05
    max_steps: int | None = None
    precision: Precision = "float32"
    frozen: tuple[str, ...] = ()
    # Two calls of `optax.adam(1e-3)` give unequal closures, which would each compile anew.
    _optimizer_value: bytes = dataclasses.field(default=b"", init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "max_steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        frozen = (self.frozen,) if isinstance(self.frozen, str) else tuple(self.frozen)
        object.__setattr__(self, "frozen", frozen)
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        if self.optimizer is not None:
            if not hasattr(self.optimizer, "update"):
                raise TypeError(
                    f"optimizer must be like optax.adam(1e-3), called; got {self.optimizer!r}"
                )
            object.__setattr__(self, "_optimizer_value", cloudpickle.dumps(self.optimizer))

    def __reduce__(self) -> tuple[object, ...]:
        # Plain pickle, which joblib uses, refuses the closures that optax is made of.
        settings = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init}
        return _unpickle, (cloudpickle.dumps(settings),)

    def __deepcopy__(self, memo: object) -> "Training":
        return self

    def is_frozen(self, path: str) -> bool:
        """Whether the weight with this path keeps its start."""
        return any(f"{path}/".startswith(f"{prefix}/") for prefix in self.frozen)

    def for_step(self) -> "Training":
        """Only the settings that a compiled step depends on."""
        return dataclasses.replace(self, epochs=None, batch_size=None, max_steps=None)

    @functools.cached_property
    def transformation(self) -> "optax.GradientTransformationExtraArgs":
        """The optimiser to run."""
        import optax

        from jaxuq import optimizers

        if self.optimizer is None:
            return optimizers.soap(weight_decay=self.weight_decay)
        return optax.with_extra_args_support(self.optimizer)

    @property
    def uses_soap(self) -> bool:
        """Whether the optimiser is the default one, with any settings."""
        from jaxuq import optimizers

        return isinstance(self.optimizer, optimizers.Soap | None)

    def rows_per_batch(self, rows: int) -> int:
        """The batch size for this many rows, never much more than all of them."""
        chosen = self.batch_size or (128 if rows < 4_000 else 256 if rows < 100_000 else 512)
        return min(chosen, 32 * math.ceil(rows / 32))

    @staticmethod
    def usual_steps(rows: int) -> int:
        """The default of `max_steps`; the last two thirds run only while the score still leaps."""
        return int(np.clip(135 * math.sqrt(rows), 4_000, 36_000))

    def cycles(self, rows: int) -> list[np.ndarray]:
        """For each cycle of training, the factor on the optimiser's update at each step."""
        if self.epochs is not None:
            lengths = [self.epochs * math.ceil(rows / self.rows_per_batch(rows))]
        else:
            patience = 1 if self.uses_soap else _SLOW_OPTIMIZER_STEPS
            steps = self.max_steps or patience * self.usual_steps(rows)
            lengths = [math.ceil(steps * (1 - 1 / _CYCLE_GROWTH))]
            while lengths[0] >= _SHORTEST_CYCLE * _CYCLE_GROWTH:
                lengths.insert(0, lengths[0] // _CYCLE_GROWTH)
        return [self._rates(length) for length in lengths]

    def _rates(self, steps: int) -> np.ndarray:
        if not self.uses_soap:
            return np.ones(steps, np.float32)
        done = (np.arange(steps) + 0.5) / steps
        warm_up, cosine = np.minimum(1, done / _WARM_UP_SHARE), (1 + np.cos(np.pi * done)) / 2
        return (warm_up * cosine).astype(np.float32)


def _unpickle(settings: bytes) -> Training:
    return Training(**cloudpickle.loads(settings))
