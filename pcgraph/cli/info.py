"""`pcgraph info`"""

from collections.abc import Iterator, Sequence
from importlib import metadata

import numpy as np

from pcgraph import __version__
from pcgraph.cli.parser import parse, parser_for
from pcgraph.io import PointCloud, read

_LIBRARIES = "torch", "torch-geometric", "lightning", "numba", "numpy", "laspy"


def _installation() -> Iterator[tuple[str, object]]:
    import torch

    from pcgraph.data import cache
    from pcgraph.models import list_models
    from pcgraph.nn.aggr import NAMED

    yield "pcgraph", __version__
    yield "libraries", ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES)
    yield "threads", torch.get_num_threads()
    yield (
        "GPUs",
        ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))) or "none",
    )
    yield "cache", cache.folder()
    yield "models", ", ".join(list_models())
    yield "aggregations", ", ".join(NAMED)


def _contents(cloud: PointCloud) -> Iterator[tuple[str, object]]:
    xyz = cloud.xyz[cloud.finite()]
    lost = f" ({len(cloud) - len(xyz):,} not finite)" if len(xyz) < len(cloud) else ""
    yield "points", f"{len(cloud):,}{lost}"
    if cloud.faces is not None:
        yield "triangles", f"{len(cloud.faces):,}"
    for name, axis in zip("xyz", xyz.T if len(xyz) else (), strict=False):
        yield name, f"{axis.min():.12g} to {axis.max():.12g}"
    yield "CRS", "none" if cloud.crs is None else cloud.crs.split('"')[min(1, cloud.crs.count('"'))]
    yield "fields", ", ".join(cloud.fields) or "none"
    if (labels := cloud.label_field()) is not None:
        codes, counts = np.unique(cloud.fields[labels], return_counts=True)
        listed = ", ".join(
            f"{code} ({count:,})" for code, count in zip(codes[:40], counts, strict=False)
        )
        yield "classes", listed + (", ..." if len(codes) > 40 else "")


def main(arguments: Sequence[str]) -> None:
    parser = parser_for("info")
    parser.add_argument("file", type=str, nargs="?", help="a point file")
    file = parse(parser, arguments).get("file")
    for name, value in _installation() if file is None else _contents(read(file)):
        print(f"{name:<13}{value}")
