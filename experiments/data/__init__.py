"""The bundled data; README.md here gives its credit."""

import importlib.resources

import pandas as pd


def concrete() -> pd.DataFrame:
    """1,030 mixes: eight inputs, then `compressive_strength` in MPa."""
    with importlib.resources.files(__name__).joinpath("concrete.csv").open() as file:
        return pd.read_csv(file)
