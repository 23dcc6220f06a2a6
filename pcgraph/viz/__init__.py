"""Pictures."""

from pcgraph.viz.stills import top_down

__all__ = ["top_down"]
