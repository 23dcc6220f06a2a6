"""Looking at a cloud."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pcgraph.io import PointCloud
from pcgraph.io.chunks import Reader
from pcgraph.tiling.stitching import levels_in
from pcgraph.viz.colouring import chosen, colourings
from pcgraph.viz.page import Graph, Page
from pcgraph.viz.patches import patches
from pcgraph.viz.placing import Placed
from pcgraph.viz.section import Section
from pcgraph.viz.stills import top_down

PAGE_POINTS = 2_000_000
NOTEBOOK_POINTS = 300_000  # A notebook's file keeps the page.
STILL_POINTS = 3_000_000


def _thinned(source: PointCloud | str | Path, most: int) -> PointCloud:
    if not isinstance(source, PointCloud):
        return Reader(source).overview(size=most).sample
    rows = np.flatnonzero(source.finite())
    return source.take(np.sort(np.random.default_rng(0).permutation(rows)[:most]))


def _superpoint_graph(cloud: PointCloud, level: str) -> Graph:
    from pcgraph.superpoints import cloud_graph

    labels = np.unique(np.r_[-1, cloud.labels(level)], return_inverse=True)[1][1:] - 1
    graph = cloud_graph(cloud, labels)
    edges = graph.edge_index.numpy()
    return graph.pos.numpy(), edges[:, edges[0] < edges[1]]


def figure(
    source: PointCloud | str | Path,
    colour: Sequence[str] = (),
    names: Mapping[int, str] | None = None,
    most: int = NOTEBOOK_POINTS,
) -> Page:
    """A page, which a notebook shows and `save_page` writes.

    `colour` goes first in its menu, `names` names the class codes, and it shows `most` points.
    """
    cloud = _thinned(source, most)
    offered, placed = colourings(cloud, names), Placed.of(cloud)
    fields = {n: v for n, v in cloud.fields.items() if v.ndim == 1 and v.dtype.kind in "biufU"}
    # A LAS file has a dozen fields that are zero all through.
    fields = {n: v for n, v in fields.items() if v.dtype.kind == "U" or v.any()}
    confidence = fields.get("confidence_pcgraph", fields.get("confidence"))
    return Page(
        Path(cloud.name).name,
        placed,
        chosen(offered, list(colour)) | offered,
        fields,
        {level: _superpoint_graph(cloud, level) for level in levels_in(cloud.fields)},
        patches(placed, offered, confidence),
    )


def still(
    source: PointCloud | str | Path,
    path: str | Path,
    colour: Sequence[str] = (),
    names: Mapping[int, str] | None = None,
    section: Sequence[float] | None = None,
    width: float | None = None,
) -> None:
    """Save a picture from above and in section, with a panel for each of `colour`.

    `section` is the file's x and y at each end, and `width` its width in metres.
    """
    cloud = _thinned(source, STILL_POINTS)
    offered, placed = colourings(cloud, names), Placed.of(cloud)
    usual = ["truth", "class", "errors"] if "errors" in offered else list(offered)[:1]
    top_down(
        placed, chosen(offered, list(colour) or usual), Section.of(placed, section, width), path
    )
