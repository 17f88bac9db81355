"""The entry point. Heavy libraries load only once the arguments have been checked."""

import sys
from collections.abc import Sequence

import jaxuq
from jaxuq.cli import configs, shell
from jaxuq.errors import check_choice

_COMMANDS: dict[str, tuple[type, str]] = {
    "fit": (configs.Fit, "TABLE --target=COLUMN --out=MODEL [--method=NAME]"),
    "predict": (configs.Predict, "MODEL TABLE [--out=CSV] [--quantiles=0.1,0.5] [--above=100]"),
    "evaluate": (configs.Evaluate, "MODEL TABLE"),
    "conformalize": (configs.Conformalize, "MODEL [TABLE] --out=MODEL [--by=COLUMN]"),
    "report": (configs.Report, "MODEL [TABLE] --out=HTML"),
    "compare": (configs.Compare, "TABLE --target=COLUMN --out=DIR [--methods=a,b]"),
}


def main(argv: Sequence[str] | None = None) -> None:
    """Runs `jaxuq COMMAND ...`."""
    command, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    shell.collect_rarely()
    with shell.one_line_errors("jaxuq"):
        if command in ("--help", "-h", "help"):
            print("Uncertainty for regression. Each command has its own --help.\n")
            for name, (kind, usage) in _COMMANDS.items():
                print(f"  jaxuq {name} {usage}\n      {kind.__doc__}")
        elif command == "--version":
            print(jaxuq.__version__)
        else:
            check_choice("command", command, _COMMANDS)
            kind, usage = _COMMANDS[command]
            config: object = shell.parse(kind, rest, f"jaxuq {command} {usage}")
            from jaxuq.cli import commands

            getattr(commands, command)(config)
