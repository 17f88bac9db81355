"""A progress bar for long work."""

import sys

from tqdm import tqdm

_QUIET_SECONDS = 3


def bar(label: str, total: int | None, unit: str = "step", shown: bool | None = None) -> tqdm:
    """A bar on standard error once work has taken a while; by default only where one watches."""
    watched = (sys.stderr.isatty() or "ipykernel" in sys.modules) if shown is None else shown
    return tqdm(
        desc=label, total=total, unit=unit, delay=_QUIET_SECONDS, leave=False, disable=not watched
    )
