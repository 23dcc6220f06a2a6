"""Pictures and pages."""

from pcgraph.viz.dynamic_graph import layer_neighbours, neighbours
from pcgraph.viz.page import save_page
from pcgraph.viz.views import figure, still

__all__ = ["figure", "layer_neighbours", "neighbours", "save_page", "still"]
