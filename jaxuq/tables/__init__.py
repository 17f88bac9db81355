"""Reading tables as people save them, and writing CSV that a spreadsheet shows as it is."""

from jaxuq.tables.reading import Block, blocks, join, read
from jaxuq.tables.writing import write_csv

__all__ = ["Block", "blocks", "join", "read", "write_csv"]
