"""Kernel methods, which solve in float64 on the host."""
