"""`pcgraph partition`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcgraph import metrics
from pcgraph.cli.parser import add_labels, parse, parser_for
from pcgraph.errors import InputError
from pcgraph.inference.files import output_files
from pcgraph.io import PointCloud, read, write
from pcgraph.io.output import refuse_overwriting
from pcgraph.superpoints import cloud_graph, partition_cloud
from pcgraph.transforms import Classes


def _truth(cloud: PointCloud, options: dict[str, Any]) -> tuple[Classes, np.ndarray] | None:
    """The classes and each point's, if labels were asked for or the file plainly has some."""
    if not ({"classes", "label_field"} & options.keys() or cloud.label_field()):
        return None
    codes = cloud.labels(options.get("label_field"))
    found = np.unique(codes[codes >= 0])
    if "classes" not in options and not 2 <= len(found) <= 256:
        return None
    classes = Classes.parse(options["classes"]) if "classes" in options else Classes.of_codes(found)
    return classes, classes.numbers(codes)


def main(arguments: Sequence[str]) -> None:
    parser = parser_for("partition")
    parser.add_argument("input", type=str, help="a point file")
    parser.add_argument("--out", type=str, required=True, help="its copy, with a superpoint field")
    strength = parser.add_mutually_exclusive_group()
    strength.add_argument(
        "--regularization", type=float, help="larger for larger superpoints; 0.05"
    )
    strength.add_argument("--size", type=float, help="the mean number of points in a superpoint")
    parser.add_argument("--min_size", "--min-size", type=int, help="the fewest voxels in one; 10")
    parser.add_argument("--voxel", type=float, help="in metres; by default the point spacing")
    parser.add_argument("--graph", type=str, help="also write the superpoint graph, as GraphML")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_labels(parser)
    options = parse(parser, arguments)
    cloud, inputs = read(options["input"]), [Path(options["input"]).expanduser()]
    (out,) = output_files(inputs, Path(options["out"]), as_folder=False)
    if "graph" in options:
        refuse_overwriting(inputs, [Path(options["graph"])])
        if Path(options["graph"]).resolve() == out.resolve():
            raise InputError("--out and --graph must be different files")
    truth = _truth(cloud, options)
    settings = {
        n: options[n] for n in ("voxel", "regularization", "size", "min_size") if n in options
    }
    labels, voxel, voxels = partition_cloud(cloud, **settings)
    write(out, cloud.with_fields(superpoint=labels))
    graph = cloud_graph(cloud, labels, voxel)
    report = {"points": len(cloud), "voxel": voxel, "voxels": voxels, "superpoints": len(graph)}
    report["superedges"] = graph.edge_index.size(1) // 2
    text = "{points:,} points, {voxels:,} voxels of {voxel} m, {superpoints:,} superpoints"
    text += ", {superedges:,} superedges"
    if truth is not None:
        counts = metrics.histograms(labels, truth[1], len(truth[0]))
        report["oracle_miou"] = metrics.oracle(counts, truth[0].names)["miou"]
        text += f", oracle mIoU {100 * report['oracle_miou']:.1f}"
    if "graph" in options:
        graph.write_graphml(options["graph"])
    print(json.dumps(report) if options.get("json") else text.format(**report))
