"""Numba loops over NumPy arrays. They trust their input: `pcgraph.ops` checks it."""
