"""The runner's flags, and each study's defaults."""

import dataclasses
from typing import Any

from jaxuq import methods as known
from jaxuq.cli.shell import flag
from jaxuq.errors import check_choice, check_count, check_fraction, check_positive

_RECIPE = {"precision": "float32", "checkpoints": False}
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
}
_FURTHER_METHODS = {"concrete": ("laplace", "student_t")}
_CHOICES = {
    "activation": ("relu", "tanh", "silu", "gelu", "elu"),
    "initializer": ("uniform", "xavier"),
    "optimizer": ("adam", "adamw", "sgd", "rmsprop"),
    "precision": ("float32", "bfloat16"),
}
_LAUNCH = ("out", "platform", "distributed", "coordinator_address", "num_processes", "process_id")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Runs a study. The same command resumes it. A flag left unset follows the study's recipe."""

    study: str = flag(..., f"One of {', '.join(DEFAULTS)}.")
    out: str = flag(..., "The folder for results, plots and finished parts.")
    seeds: int | None = flag(None, "How many seeds; in gp_vs_nn each draws new data.")
    methods: tuple[str, ...] | None = flag(None, "Names with commas between.")

    hidden: tuple[Any, ...] | None = flag(None, "The hidden layers' widths.")
    activation: str | None = flag(None, f"One of {', '.join(_CHOICES['activation'])}.")
    initializer: str | None = flag(None, "uniform (as in PyTorch) or xavier.")
    optimizer: str | None = flag(None, f"One of {', '.join(_CHOICES['optimizer'])}.")
    learning_rate: float | None = flag(None, "The optimiser's rate.")
    epochs: int | None = flag(None, "Passes over the training rows.")
    batch_size: int | None = flag(None, "Rows in a step.")
    target_scale: float | None = flag(None, "concrete: training divides the target by this.")
    split_seed: int | None = flag(None, "concrete: the seed of the split.")
    test_share: float | None = flag(None, "concrete: the share of test rows.")
    dropout_rate: float | None = flag(None, "concrete: mc_dropout's rate.")
    passes: int | None = flag(None, "concrete: mc_dropout's passes.")
    ensemble_size: int | None = flag(None, "concrete: the ensemble's members.")
    reg_weight: float | None = flag(None, "concrete: evidential's lambda.")
    ppo_samples: int | None = flag(None, "concrete: guesses for each row.")
    ppo_updates: int | None = flag(None, "concrete: updates on each draw; the author took 1.")
    ppo_clip: float | None = flag(None, "concrete: the clip on the probability ratio.")
    ppo_entropy: float | None = flag(None, "concrete: the entropy bonus with squared error.")
    train_file: str | None = flag(None, "gp_vs_nn: a table with the target last, not drawn data.")
    test_file: str | None = flag(None, "gp_vs_nn: the test table that goes with it.")
    datasets: tuple[str, ...] | None = flag(None, "uci: which sets.")
    splits: int | None = flag(None, "uci: how many of the 20 splits; protein has 5.")
    effort: float | None = flag(None, "uci: auto's effort.")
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
        found = usual | given
        if "hidden" in found:
            found["hidden"] = tuple(
                int(w) if str(w).strip().isdigit() else w for w in found["hidden"]
            )
        valid = dict.fromkeys(usual["methods"] + _FURTHER_METHODS.get(self.study, known.NAMES))
        for name, value in found.items():
            _check(name, value, valid, usual.get(name))
        found["methods"] = tuple(dict.fromkeys(found["methods"]))
        return {"study": self.study, **found}


def _check(name: str, value: Any, methods: Any, usual: Any) -> None:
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
        check_positive(
            f"--{name}", value, or_zero=name in ("split_seed", "reg_weight", "ppo_entropy")
        )
