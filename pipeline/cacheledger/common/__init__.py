"""Utilities that import no Polars, PyArrow or NumPy."""
