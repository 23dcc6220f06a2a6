"""From a scene's points to its superpoint graph."""

from pcgraph.superpoints.graph import EDGE_FEATURES, SuperpointGraph
from pcgraph.superpoints.ground import heights
from pcgraph.superpoints.local import Neighbourhoods
from pcgraph.superpoints.multilevel import energy, partition
from pcgraph.superpoints.pruning import default_voxel, prune
from pcgraph.superpoints.scene import cloud_graph, partition_cloud

__all__ = [
    "EDGE_FEATURES",
    "Neighbourhoods",
    "SuperpointGraph",
    "cloud_graph",
    "default_voxel",
    "energy",
    "heights",
    "partition",
    "partition_cloud",
    "prune",
]
