"""The runner: `jaxuq-experiment`, or `python -m experiments.run` in a checkout."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from jaxuq.cli import shell

from .config import Config

USAGE = "jaxuq-experiment --study=concrete|gp_vs_nn|evidential|uci --out=DIR [--seeds=N]"


def run(config: Config) -> Any:
    """Runs or resumes a study, and returns its results as a DataFrame (None on other processes)."""
    settings = config.settings()
    from jaxuq.execution import devices

    from .folder import Folder

    devices.start(
        config.platform,
        distributed=config.distributed,
        coordinator=config.coordinator_address,
        process_count=config.num_processes,
        process_id=config.process_id,
    )
    study = importlib.import_module(f".{config.study}", __package__)
    data = study.load(settings)
    folder = Folder(config.out, settings)
    folder.say(f"The {config.study} study on {devices.describe()}, in {settings['precision']}")
    study.compute(settings, data, folder)
    if not devices.is_first_process():
        return None
    results = study.report(settings, data, folder)
    folder.say(f"\nWrote results.csv and the rest to {config.out}")
    return results


def main(argv: Sequence[str] | None = None) -> None:
    """Parses the command line, and runs."""
    shell.collect_rarely()
    with shell.one_line_errors("jaxuq-experiment"):
        config = shell.parse(Config, sys.argv[1:] if argv is None else argv, USAGE)
        config.settings()
        shell.keep_compiled_programs()
        run(config)


if __name__ == "__main__":
    main()
