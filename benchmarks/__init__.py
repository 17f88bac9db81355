"""Comparisons with other libraries. Run each from the root with `python -m benchmarks.NAME`."""
