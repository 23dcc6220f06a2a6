"""`pcgraph partition`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array

from pcgraph import metrics
from pcgraph.classes import MOST_CODES
from pcgraph.cli.parser import (
    add_columns,
    add_frame,
    add_labels,
    add_memory,
    add_overwrite,
    parse,
    parser_for,
)
from pcgraph.errors import InputError
from pcgraph.io import PointCloud, survey
from pcgraph.io.chunks import Reader, SceneSummary
from pcgraph.io.claims import claimed
from pcgraph.io.delivery import NEVER_CLASSIFIED, Counted, has_las_codes, noise_among
from pcgraph.io.formats import check_output
from pcgraph.io.paths import extra_output, output_files, output_path
from pcgraph.io.units import finite_points
from pcgraph.superpoints import SuperpointGraph, cloud_hierarchy, default_voxel
from pcgraph.superpoints.hierarchy import LEVELS
from pcgraph.tiling.runners import Runner
from pcgraph.tiling.stitching import level_name
from pcgraph.tiling.stream import Results, Steps, rewrite
from pcgraph.tiling.tiles import DEFAULT_MEMORY, MARGIN_VOXELS, Tiling, fits, points_within
from pcgraph.transforms import Classes
from pcgraph.transforms.cloud_partition import located

_MOST_LEVELS = 8


class _Tally:
    """Counts each superpoint's points under each label code, as the chunks go by."""

    def __init__(self) -> None:
        self.parts = [np.empty((2, 0), np.int64)]

    def add(self, superpoints: np.ndarray, codes: np.ndarray) -> None:
        keys = (superpoints.astype(np.int64) << 32 | codes % 2**32)[
            (superpoints >= 0) & (codes >= 0)
        ]
        self.parts.append(np.stack(np.unique(keys, return_counts=True)))
        if sum(part.shape[1] for part in self.parts[1:]) > self.parts[0].shape[1]:
            keys, counts = np.concatenate(self.parts, axis=1)
            keys, places = np.unique(keys, return_inverse=True)
            self.parts = [np.stack([keys, np.bincount(places, counts).astype(np.int64)])]

    def oracle(self, classes: Classes | None) -> float | None:
        """By default the codes found are the classes, if they plainly are classes."""
        keys, counts = np.concatenate(self.parts, axis=1)
        superpoints, codes = np.divmod(keys, 2**32)
        if classes is None and not 2 <= len(set(codes)) <= MOST_CODES:
            return None
        classes = classes or Classes.of_codes(set(codes))
        numbers = classes.numbers(codes)
        known, shape = numbers >= 0, (superpoints.max(initial=0) + 1, len(classes))
        table = coo_array((counts[known], (superpoints[known], numbers[known])), shape)
        return metrics.oracle(table.toarray().astype(np.int64), classes.names)["miou"]


def _partition(reader: Reader, out: Path, options: dict[str, Any]) -> dict[str, Any]:
    field = options.get("label_field")
    classes = Classes.parse(options["classes"]) if "classes" in options else None
    head = reader.head()
    if classes or field:
        head.labels(field)  # So that a wrong name shows before the work.
    key = head.label_field(field)
    is_labelled = key is not None and bool(classes or field or head.fields[key].dtype.kind in "iu")
    check_output(head, out)
    wanted = noise_among(classes.by_code() if classes else (), field)
    counted = Counted(options.get("units"), options.get("up"), wanted)
    patch = reader.through(counted).patch()
    survey.check(head.name, survey.measure(patch), options.get("voxel"), is_up_stated=True)
    voxel = options["voxel"] if "voxel" in options else default_voxel(finite_points(patch).xyz)
    most = points_within(options.get("memory", DEFAULT_MEMORY))
    tiling = Tiling(most, MARGIN_VOXELS * voxel, (), counted)
    has_blanks = not classes and key == "classification" and has_las_codes(head)
    if "graph" in options and not fits(reader, tiling):
        raise InputError(f"{reader.path}: --graph needs the scene to fit in --memory")
    settings = {
        name: options[name] for name in ("regularization", "size", "min_size") if name in options
    }
    levels, drawn = options.get("levels", LEVELS), options.get("graph_level", 1)
    if not 1 <= drawn <= levels <= _MOST_LEVELS:
        raise InputError(
            f"--levels must be from 1 to {_MOST_LEVELS} and --graph_level one of them, "
            f"not {levels} and {drawn}"
        )
    names = [level_name("superpoint", level + 1) for level in range(levels)]
    reports: list[dict[str, Any]] = [{"superpoints": 0} for _ in names]
    tallies, graphs = [_Tally() for _ in names], list[SuperpointGraph]()

    def work(cloud: PointCloud, whole: SceneSummary) -> Results:
        found = cloud_hierarchy(cloud, voxel, whole=whole, levels=levels, **settings)
        graphs[:] = found if fits(reader, tiling) else []
        return {n: own.int().numpy() for n, own in zip(names, found.point_labels(), strict=True)}

    def finish(chunk: PointCloud, results: Results) -> PointCloud:
        codes = chunk.labels(field) if is_labelled else None
        for report, tally, labels in zip(reports, tallies, results.values(), strict=True):
            report["superpoints"] = max(report["superpoints"], int(labels.max(initial=-1)) + 1)
            if codes is not None:
                tally.add(labels, np.where(has_blanks & (codes == NEVER_CLASSIFIED), -1, codes))
        if "graph" in options:  # The work saw the points in metres with z up.
            graphs[drawn - 1] = located(graphs[drawn - 1], chunk.xyz, results[names[drawn - 1]])
        return chunk.with_fields(**{head.free_name(n, np.int32): results[n] for n in names})

    steps = Steps(work, finish, [key] if key else [])
    rewrite(reader, out, tiling, steps, Runner(threads=torch.get_num_threads()))
    if "graph" in options:
        graphs[drawn - 1].write_graphml(options["graph"])
    for report, graph in zip(reports, graphs, strict=False):
        report["superedges"] = graph.edge_index.size(1) // 2
    for report, tally in zip(reports, tallies, strict=True):
        if (oracle := tally.oracle(classes)) is not None:
            report["oracle_miou"] = oracle
    return {"points": reader.count, "voxel": voxel, **reports[0], "levels": reports}


def _summary(report: dict[str, Any]) -> str:
    coarser = " and ".join(f"{level['superpoints']:,}" for level in report["levels"][1:])
    parts = [f"{report[n]:,} {n}" for n in ("points", "superpoints", "superedges") if n in report]
    parts[1] += f" (then {coarser})" if coarser else ""
    oracle = [f"oracle mIoU {100 * report['oracle_miou']:.1f}"] if "oracle_miou" in report else []
    return ", ".join([*parts, f"voxels of {report['voxel']} m", *oracle])


def main(arguments: Sequence[str]) -> None:
    parser = parser_for("partition")
    parser.add_argument("input", type=str, help="a point file")
    parser.add_argument(
        "--out",
        type=str,
        required=True,
        help="the copy to write, which gains a field for each level",
    )
    strength = parser.add_mutually_exclusive_group()
    strength.add_argument(
        "--regularization",
        type=float,
        help="larger values give larger superpoints; by default 0.05",
    )
    strength.add_argument("--size", type=float, help="the mean number of points in a superpoint")
    parser.add_argument(
        "--min_size",
        "--min-size",
        type=int,
        help="the fewest voxels in a superpoint; by default 10",
    )
    parser.add_argument(
        "--levels", type=int, help="the number of nested levels to write; by default 3"
    )
    parser.add_argument("--voxel", type=float, help="in metres; by default the point spacing")
    parser.add_argument("--graph", type=str, help="also write the superpoint graph, as .graphml")
    parser.add_argument(
        "--graph_level",
        "--graph-level",
        type=int,
        help="the level that --graph writes; by default 1",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    for add in (add_labels, add_memory, add_columns, add_frame, add_overwrite):
        add(parser)
    options = parse(parser, arguments)
    reader = Reader(options["input"], options.get("columns"))
    outputs = output_files([reader.path], output_path(options["out"]))
    outputs += [extra_output(options["graph"], [".graphml"])] if "graph" in options else []
    with claimed(outputs, [reader.path], options.get("overwrite", False)):
        report = _partition(reader, outputs[0], options)
    print(json.dumps(report) if options.get("json") else _summary(report))
