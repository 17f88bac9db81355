"""Self-contained HTML pages, of a comparison and of a fitted model."""

from jaxuq.report.comparison import recommendation, write
from jaxuq.report.model import write_model

__all__ = ["recommendation", "write", "write_model"]
