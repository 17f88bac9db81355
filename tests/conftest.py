import os
from pathlib import Path

import hypothesis
import pytest

from jaxuq.cli import shell

shell.collect_rarely()
hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("JAXUQ_TEST_DATA"):
        pytest.skip("JAXUQ_TEST_DATA does not name a folder of reference tables")
    return Path(os.environ["JAXUQ_TEST_DATA"])
