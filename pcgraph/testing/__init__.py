"""Checks for an aggregation or a layer of your own, which say in plain words what is wrong."""

from pcgraph.testing.aggregations import check_aggregation
from pcgraph.testing.checks import CheckFailed
from pcgraph.testing.layers import check_layer

__all__ = ["CheckFailed", "check_aggregation", "check_layer"]
