"""scikit-learn's and NGBoost's side of the speed comparison."""

from collections.abc import Callable

import numpy as np

from benchmarks import peers
from benchmarks import workloads as w

Job = Callable[[], str]


def gp() -> Job:
    """scikit-learn's exact GP on all of Concrete."""
    x, y = w.whole_concrete()
    return lambda: f"LML {peers.fitted_gp(x, y).log_marginal_likelihood_value_:.2f}"


def default_fit(name: str, peer: str) -> Job:
    """A peer from `peers.PEERS`, on the standardised target."""
    rows = w.uci(name)
    centre, spread = np.mean(rows.y), np.std(rows.y)

    def job() -> str:
        mean, std = peers.PEERS[peer](rows.x, (rows.y - centre) / spread, rows.x_test)
        return w.nll(centre + spread * mean, spread * std, rows)

    return job
