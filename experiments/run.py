"""The runner: `jaxuq-experiment`, or `python -m experiments.run` in a checkout."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags, logging

from jaxuq.cli import shell

from .config import Config, describe_defaults

USAGE = "jaxuq-experiment --study=concrete|gp_vs_nn|evidential|uci|table --out=DIR [--seeds=N]"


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


def _start_logging() -> None:
    """As `absl.app.run` would, with a file only where --log_dir asks for one."""
    flags.FLAGS.mark_as_parsed()
    if flags.FLAGS.log_dir:
        Path(flags.FLAGS.log_dir).mkdir(parents=True, exist_ok=True)
        logging.get_absl_handler().use_absl_log_file("jaxuq-experiment")
    logging.use_absl_handler()
    if flags.FLAGS.log_dir and not flags.FLAGS["verbosity"].present:
        logging.set_verbosity(logging.INFO)


def main(argv: Sequence[str] | None = None) -> None:
    """Parses the command line, and runs."""
    shell.collect_rarely()
    with shell.one_line_errors("jaxuq-experiment"):
        arguments = sys.argv[1:] if argv is None else argv
        config = shell.parse(Config, arguments, USAGE, logging=True, more_help=describe_defaults())
        config.settings()
        _start_logging()
        # Only a job's first process writes the cache; on a rerun the others could wait for it.
        if not (config.distributed or config.coordinator_address):
            shell.keep_compiled_programs()
        run(config)


if __name__ == "__main__":
    main()
