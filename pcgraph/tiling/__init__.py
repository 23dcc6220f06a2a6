"""Cutting files into tiles, and running tasks locally or on a Dask cluster."""
