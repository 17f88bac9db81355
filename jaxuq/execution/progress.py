"""A progress bar for long work."""

import sys

from tqdm import tqdm

_QUIET_SECONDS = 3


def bar(label: str, total: int | None, unit: str = "step") -> tqdm:
    """A bar on standard error, shown in a terminal or notebook once work has taken a while."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=label, total=total, unit=unit, delay=_QUIET_SECONDS, leave=False, disable=not watched
    )
