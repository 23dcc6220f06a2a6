"""What `aggr=` accepts: names, functions, modules, PyG's aggregations, and lists of them."""

from pcgraph.nn.aggr.builtin import (
    BUILT_IN,
    AttentionPooling,
    GaussianMean,
    LearnedPowerMean,
    LearnedSoftmax,
    TopKMean,
    inverse_distance_mean,
)
from pcgraph.nn.aggr.dense import DenseAggregation, output_width
from pcgraph.nn.aggr.resolve import NAMED, Aggr, resolve

__all__ = [
    "BUILT_IN",
    "NAMED",
    "Aggr",
    "AttentionPooling",
    "DenseAggregation",
    "GaussianMean",
    "LearnedPowerMean",
    "LearnedSoftmax",
    "TopKMean",
    "inverse_distance_mean",
    "output_width",
    "resolve",
]
