import os
from pathlib import Path

import hypothesis
import jax
import pytest

from jaxuq.cli import shell

shell.collect_rarely()
QUICK_COMPILING = "--xla_backend_optimization_level=1"
if jax.__version_info__ <= (0, 10, 2):  # These compile twice as fast; later versions have none.
    QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MPLBACKEND"] = "Agg"
    # Compiling is most of the suite's time, so all workers and their children share programs.
    own = tmp_path_factory.getbasetemp()
    shared = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled")
    settings = {
        "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", shared),
        "jax_persistent_cache_min_compile_time_secs": 0.2,
        "jax_traceback_in_locations_limit": 0,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("JAXUQ_TEST_DATA"):
        pytest.skip("JAXUQ_TEST_DATA does not name a folder of reference tables")
    return Path(os.environ["JAXUQ_TEST_DATA"])
