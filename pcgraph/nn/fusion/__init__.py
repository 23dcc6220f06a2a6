"""Runs a layer's network and aggregation on the fused primitives of `pcgraph.ops`."""
