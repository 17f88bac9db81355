"""The runner's flags, and each study's defaults."""

import dataclasses
import typing
from collections.abc import Sequence
from typing import Any

from jaxuq import methods as known
from jaxuq.cli.shell import flag
from jaxuq.errors import check_choice, check_count, check_fraction, check_positive

_RECIPE = {"precision": "float32", "checkpoints": False, "first_seed": 0}
# The flags that shape a network; None leaves each method its own.
NETWORK_FLAGS = (
    "hidden",
    "activation",
    "initializer",
    "optimizer",
    "learning_rate",
    "epochs",
    "batch_size",
)
_OWN_FLAGS = {
    "mc_dropout": ("dropout_rate", "passes"),
    "ensemble": ("ensemble_size",),
    "evidential": ("reg_weight",),
    "ppo": ("ppo_samples", "ppo_updates", "ppo_clip", "ppo_entropy"),
    "ppo_crps": ("ppo_samples", "ppo_updates", "ppo_clip"),
    "auto": ("effort",),
}
METHOD_FLAGS = tuple(dict.fromkeys(name for own in _OWN_FLAGS.values() for name in own))
_WITHOUT_NETWORK = (
    "linear",
    "gp",
    "sparse_gp",
    "kernel_ridge",
    "published_gp",
    "fixed_gp",
    "fixed_ridge",
)
DEFAULTS: dict[str, dict[str, Any]] = {
    "concrete": _RECIPE
    | {
        "seeds": 3,
        "methods": (
            "point",
            "log_std",
            "log_var",
            "mc_dropout",
            "ppo",
            "evidential",
            "ensemble",
            "ppo_crps",
        ),
        "hidden": (64, 64, 64, 64),
        "activation": "relu",
        "initializer": "uniform",
        "optimizer": "adam",
        "learning_rate": 1e-4,
        "epochs": 2_000,
        "batch_size": 256,
        "target_scale": 100.0,
        "split_seed": 42,
        "test_share": 0.3,
        # The author's 0.3 trains on the mean of ten passes; one pass is as noisy at about 0.05.
        "dropout_rate": 0.05,
        "passes": 30,
        "ensemble_size": 5,
        "reg_weight": 0.01,
        "ppo_samples": 100,
        "ppo_updates": 2,
        "ppo_clip": 0.2,
        "ppo_entropy": 0.9,
    },
    "gp_vs_nn": _RECIPE
    | {
        "seeds": 5,
        "methods": (
            "published_gp",
            "published_network",
            "fixed_gp",
            "fixed_ridge",
            "kernel_ridge",
            "gp",
            "ensemble",
        ),
        "hidden": (20, 20),
        "activation": "tanh",
        "initializer": "xavier",
        "optimizer": "adam",
        "learning_rate": 0.01,
        "epochs": 1_000,
        "batch_size": 20,
        "train_file": None,
        "test_file": None,
    },
    "evidential": _RECIPE
    | {
        "seeds": 3,
        "methods": ("evidential_head", "evidential", "ensemble", "mc_dropout", "gp"),
        "epochs": None,
    },
    "uci": _RECIPE
    | {
        "seeds": 1,
        "methods": ("auto",),
        "datasets": (
            "boston",
            "concrete",
            "energy",
            "kin8nm",
            "naval",
            "power",
            "protein",
            "wine",
            "yacht",
        ),
        "splits": 20,
        "effort": 1.0,
        "data_dir": None,
    },
    "table": _RECIPE
    | dict.fromkeys((*NETWORK_FLAGS, *METHOD_FLAGS, "data", "target", "test_file"))
    | {"seeds": 3, "methods": ("auto",), "split_seed": 0, "test_share": 0.2, "sweep": ()}
    | {"save_models": False, "tensorboard": False},
}
_FURTHER_METHODS = {"concrete": ("laplace", "student_t")}
_CHOICES = {
    "activation": ("relu", "tanh", "silu", "gelu", "elu"),
    "initializer": ("uniform", "xavier"),
    "optimizer": ("adam", "adamw", "sgd", "rmsprop", "soap"),
    "precision": ("float32", "bfloat16"),
}
_LAUNCH = ("out", "platform", "distributed", "coordinator_address", "num_processes", "process_id")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Runs a study. The same command resumes it. A flag left unset follows the study's recipe."""

    study: str = flag(..., f"One of {', '.join(DEFAULTS)}.")
    out: str = flag(..., "The folder for results, plots and finished parts.")
    seeds: int | None = flag(None, "How many seeds; in gp_vs_nn each draws new data.")
    first_seed: int | None = flag(None, "Where they start, so that a job array can share --out.")
    methods: tuple[str, ...] | None = flag(
        None, "Names with commas; table: package.module:Class too."
    )

    data: str | None = flag(None, "table: the file.")
    target: str | None = flag(None, "table: the column to predict.")
    sweep: tuple[str, ...] | None = flag(None, "table: FLAG=A,B; widths as 64x64.", repeats=True)
    save_models: bool | None = flag(None, "table: keep each model in models/.")
    tensorboard: bool | None = flag(None, "table: write events to tensorboard/.")

    hidden: tuple[Any, ...] | None = flag(None, "The hidden layers' widths.")
    activation: str | None = flag(None, f"One of {', '.join(_CHOICES['activation'])}.")
    initializer: str | None = flag(None, "uniform (as in PyTorch) or xavier.")
    optimizer: str | None = flag(None, f"One of {', '.join(_CHOICES['optimizer'])}.")
    learning_rate: float | None = flag(None, "The optimiser's rate.")
    epochs: int | None = flag(None, "Passes over the training rows.")
    batch_size: int | None = flag(None, "Rows in a step.")
    target_scale: float | None = flag(None, "concrete: training divides the target by this.")
    split_seed: int | None = flag(None, "concrete, table: the seed of the split.")
    test_share: float | None = flag(None, "concrete, table: the share of test rows.")
    dropout_rate: float | None = flag(None, "mc_dropout's rate.")
    passes: int | None = flag(None, "mc_dropout's passes.")
    ensemble_size: int | None = flag(None, "The ensemble's members.")
    reg_weight: float | None = flag(None, "evidential's lambda.")
    ppo_samples: int | None = flag(None, "ppo: guesses for each row.")
    ppo_updates: int | None = flag(None, "ppo: updates on each draw; the author took 1.")
    ppo_clip: float | None = flag(None, "ppo: the clip on the probability ratio.")
    ppo_entropy: float | None = flag(None, "ppo: the entropy bonus with squared error.")
    train_file: str | None = flag(None, "gp_vs_nn: a table with the target last, not drawn data.")
    test_file: str | None = flag(None, "gp_vs_nn, table: the test rows.")
    datasets: tuple[str, ...] | None = flag(None, "uci: which sets.")
    splits: int | None = flag(None, "uci: how many of the 20 splits; protein has 5.")
    effort: float | None = flag(None, "auto's effort.")
    data_dir: str | None = flag(None, "uci: a folder with FOLDER/data/data.txt, not a download.")

    platform: str | None = flag(None, "cpu, gpu or tpu; fails if it is absent.")
    precision: str | None = flag(None, "float32, or bfloat16 compute with float32 losses.")
    checkpoints: bool | None = flag(None, "Also keep the progress within each fit.")
    distributed: bool = flag(False, "Join the job that the cluster's environment describes.")
    coordinator_address: str | None = flag(None, "Or join the job at this host:port.")
    num_processes: int | None = flag(None, "The processes in that job.")
    process_id: int | None = flag(None, "This one's number, from 0.")

    def settings(self) -> Any:
        """The checked settings that decide the results, with the study's defaults filled in."""
        check_choice("study", self.study, DEFAULTS)
        usual = DEFAULTS[self.study]
        given = {
            k: v for k, v in vars(self).items() if v is not None and k not in (*_LAUNCH, "study")
        }
        if foreign := [name for name in given if name not in usual]:
            raise ValueError(f"--{foreign[0]} does not apply to the {self.study} study")
        settings = usual | given
        if "hidden" in given:
            settings["hidden"] = _widths(given["hidden"])
        settings["methods"] = tuple(dict.fromkeys(settings["methods"]))
        valid = dict.fromkeys(usual["methods"] + _FURTHER_METHODS.get(self.study, known.NAMES))
        if self.study == "table":
            valid |= dict.fromkeys(name for name in settings["methods"] if ":" in name)
            _check_table_flags(given)
        for name, value in settings.items():
            _check(name, value, valid, usual.get(name))
        swept = sweep_values(settings.get("sweep", ()))
        for name in given.keys() & swept.keys():
            raise ValueError(f"--{name} is also swept; give one or the other")
        for name in (*given, *swept):
            # A folder's flags.txt spells out the defaults, which change nothing.
            is_used = any(applies(self.study, name, method) for method in settings["methods"])
            if not is_used and (name in swept or settings[name] != usual[name]):
                raise ValueError(f"--{name} applies to none of {', '.join(settings['methods'])}")
        return {"study": self.study, **settings}


def applies(study: str, name: str, method: str) -> bool:
    """Whether a flag changes what a method does in a study."""
    if study == "evidential":  # Its sweep of λ always trains networks.
        return True
    if name in METHOD_FLAGS:
        return name in _OWN_FLAGS.get(method, ())
    if name in NETWORK_FLAGS and study == "gp_vs_nn":
        return method == "published_network"
    if name in NETWORK_FLAGS:
        return method not in (*_WITHOUT_NETWORK, "auto")
    return name != "precision" or method not in _WITHOUT_NETWORK


def seeds(settings: dict[str, Any]) -> range:
    """Those of this run."""
    return range(settings["first_seed"], settings["first_seed"] + settings["seeds"])


def sweep_values(sweep: Sequence[str]) -> dict[str, list[Any]]:
    """Each swept flag's checked values, from texts such as "learning_rate=1e-3,1e-2"."""
    values: dict[str, list[Any]] = {}
    for text in sweep:
        name, _, listed = text.partition("=")
        check_choice("swept flag", name, (*NETWORK_FLAGS, *METHOD_FLAGS, "precision"))
        kind = typing.get_args(typing.get_type_hints(Config)[name])[0]
        try:
            each = [
                _widths(v.split("x")) if name == "hidden" else kind(v) for v in listed.split(",")
            ]
        except ValueError:
            raise ValueError(
                f"--sweep={text} must list values of --{name}, as in {name}=A,B"
            ) from None
        for value in each:
            _check(name, value, (), None)
        values[name] = list(dict.fromkeys([*values.get(name, ()), *each]))
    return values


def describe_defaults() -> str:
    """Each study's recipe, for --helpfull."""
    return "\n".join(
        f"{study}: "
        + " ".join(f"--{name}={as_text(value)}" for name, value in usual.items() if value)
        for study, usual in DEFAULTS.items()
    )


def as_text(value: Any) -> str:
    """A setting as a flag takes it."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _widths(items: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(int(item) if str(item).strip().isdigit() else item for item in items)


def _check_table_flags(given: dict[str, Any]) -> None:
    if not (given.get("data") and given.get("target")):
        raise ValueError("the table study needs --data=FILE and --target=COLUMN")
    for name in ("test_share", "split_seed"):
        if "test_file" in given and given.get(name) not in (None, DEFAULTS["table"][name]):
            raise ValueError(f"--{name} does not apply with --test_file")


def _check(name: str, value: Any, methods: Any, usual: Any) -> None:
    if value is None:
        return
    if name in ("methods", "datasets", "hidden"):
        check_count(f"the length of --{name}", len(value))
        for item in value:
            if name == "hidden":
                check_count("a width in --hidden", item)
            else:
                check_choice(name[:-1], item, methods if name == "methods" else usual)
    elif name in _CHOICES:
        check_choice(name, value, _CHOICES[name])
    elif name in ("test_share", "dropout_rate"):
        check_fraction(f"--{name}", value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        may_be_zero = name in ("split_seed", "first_seed", "reg_weight", "ppo_entropy")
        check_positive(f"--{name}", value, or_zero=may_be_zero)
