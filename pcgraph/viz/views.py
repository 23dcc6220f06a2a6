"""Looking at a cloud."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcgraph.io import PointCloud
from pcgraph.io.chunks import Reader
from pcgraph.viz.colouring import chosen, colourings
from pcgraph.viz.page import orbit
from pcgraph.viz.stills import top_down

PAGE_POINTS = 200_000
STILL_POINTS = 3_000_000


def _thinned(source: PointCloud | str | Path, most: int) -> PointCloud:
    if not isinstance(source, PointCloud):
        return Reader(source).overview(size=most).sample
    rows = np.flatnonzero(source.finite())
    return source.take(np.sort(np.random.default_rng(0).permutation(rows)[:most]))


def _superpoint_graph(cloud: PointCloud) -> tuple[np.ndarray, np.ndarray]:
    from pcgraph.superpoints import cloud_graph

    labels = np.unique(np.r_[-1, cloud.labels("superpoint")], return_inverse=True)[1][1:] - 1
    graph = cloud_graph(cloud, labels)
    edges = graph.edge_index.numpy()
    return graph.pos.numpy(), edges[:, edges[0] < edges[1]]


def figure(
    source: PointCloud | str | Path,
    colour: Sequence[str] = (),
    names: Mapping[int, str] | None = None,
    most: int = PAGE_POINTS,
) -> Any:
    """A Plotly figure, which a notebook shows and `save_page` writes. `colour` goes first in its
    menu, and `names` names the class codes. With a `superpoint` field, it has their graph."""
    cloud = _thinned(source, most)
    offered = colourings(cloud, names)
    graph = _superpoint_graph(cloud) if "superpoint" in cloud.fields else None
    title = f"{Path(cloud.name).name} ({len(cloud):,} points shown)"
    return orbit(cloud.xyz, chosen(offered, list(colour)) | offered, title, graph)


def still(
    source: PointCloud | str | Path,
    path: str | Path,
    colour: Sequence[str] = (),
    names: Mapping[int, str] | None = None,
) -> None:
    """Save a picture from above, with a panel for each of `colour`."""
    cloud = _thinned(source, STILL_POINTS)
    offered = colourings(cloud, names)
    usual = ["truth", "class", "errors"] if "errors" in offered else list(offered)[:1]
    top_down(cloud.xyz, chosen(offered, list(colour) or usual), path)
