"""`pcgraph predict`"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcgraph.cli.parser import add_user_code, parse, parser_for
from pcgraph.errors import InputError
from pcgraph.inference import Predictor, files, load
from pcgraph.io import read, write
from pcgraph.io.output import refuse_overwriting
from pcgraph.io.progress import progress, say
from pcgraph.metrics import histograms
from pcgraph.superpoints import cloud_graph


def _each(inputs: Sequence[Path], work: Callable[[Path], None]) -> int:
    """Carry on past a bad file among several. Returns the exit status."""
    failed = 0
    for path in progress(inputs, "Predicting"):
        try:
            work(path)
        except InputError as error:
            if len(inputs) == 1:
                raise
            say(f"pcgraph: {error}")
            failed += 1
    if failed:
        say(f"pcgraph: {failed} of {len(inputs)} files failed")
    return int(failed > 0)


def _name_shapes(predictor: Predictor, inputs: list[Path], options: dict[str, Any]) -> int:
    table = files.shape_table_path(inputs, Path(options["out"])) if "out" in options else None
    rows = []

    def work(path: Path) -> None:
        found = predictor.probabilities(path)
        name = predictor.classes.names[found.argmax()]
        rows.append({"file": str(path), "class": name, "confidence": round(float(found.max()), 4)})
        print(f"{path}: {name} ({found.max():.2f})")

    status = _each(inputs, work)
    if table is not None:
        files.write_shape_table(table, rows)
    return status


def _label_points(predictor: Predictor, inputs: list[Path], options: dict[str, Any]) -> int:
    if "out" not in options:
        raise InputError("say where the classified file goes with --out")
    as_folder = len(inputs) > 1 or Path(options["inputs"][0]).is_dir()
    outputs = dict(
        zip(inputs, files.output_files(inputs, Path(options["out"]), as_folder), strict=True)
    )
    extras = {name: Path(options[name]) for name in ("graph", "picture") if name in options}
    refuse_overwriting(inputs, extras.values())
    if extras and len(inputs) > 1:
        raise InputError("--graph and --picture take one input")
    if len({path.resolve() for path in [*extras.values(), *outputs.values()]}) < len(extras) + len(
        outputs
    ):
        raise InputError("--out, --graph and --picture must be different files")
    if "picture" in extras and extras["picture"].suffix.lower() not in (
        ".png",
        ".jpg",
        ".pdf",
        ".svg",
    ):
        raise InputError(f"{extras['picture']}: a picture's name ends in .png, .jpg, .pdf or .svg")
    wanted = options.get("confidence", False), options.get("superpoints", False)
    preprocessing: Any = predictor.preprocessing
    if (wanted[1] or "graph" in extras) and getattr(preprocessing, "regularization", None) is None:
        raise InputError("this model has no superpoints; `pcgraph partition` makes them")

    def work(path: Path) -> None:
        cloud, names = read(path), predictor.classes.names
        field = files.output_field(predictor, cloud, outputs[path], options.get("label_field"))
        result = predictor.segment(cloud)
        write(outputs[path], files.labelled(cloud, result, field, *wanted))
        counts = np.bincount(result.classes + 1, minlength=len(names) + 1)[1:]
        shares = "".join(
            f", {n} {c / len(cloud):.0%}" for n, c in zip(names, counts, strict=True) if c
        )
        print(f"{outputs[path]}: {len(cloud):,} points{shares}")
        if "graph" in extras and result.superpoints is not None:
            commonest = histograms(result.superpoints, result.classes, len(names)).argmax(1)
            graph = cloud_graph(cloud, result.superpoints, preprocessing.voxel)
            graph.write_graphml(extras["graph"], np.array(names)[commonest])
        if "picture" in extras:
            from pcgraph.viz import top_down

            top_down(cloud.xyz, {path.name: result.classes}, names, extras["picture"])

    return _each(inputs, work)


def main(arguments: Sequence[str]) -> int:
    parser = parser_for("predict")
    parser.add_argument("inputs", type=str, nargs="+", help="point files, or folders of them")
    parser.add_argument(
        "--out", type=str, help="a file or folder; for shapes, a .csv or .json table"
    )
    parser.add_argument(
        "--model", type=str, help="a run's folder or a model file; by default aerial"
    )
    parser.add_argument(
        "--label_field", "--label-field", type=str, help="the field to write labels to"
    )
    parser.add_argument("--confidence", action="store_true", help="add each point's confidence")
    parser.add_argument("--superpoints", action="store_true", help="add each point's superpoint")
    parser.add_argument("--graph", type=str, help="also write the superpoint graph, as GraphML")
    parser.add_argument("--picture", type=str, help="also draw the result from above, as a .png")
    parser.add_argument("--device", type=str, help="where the network runs; by default cpu")
    add_user_code(parser)
    options = parse(parser, arguments)
    inputs = files.input_files(options["inputs"])
    predictor = load(
        options.get("model", "aerial"), options.get("aggr"), options.get("device", "cpu")
    )
    run = _name_shapes if predictor.task == "classification" else _label_points
    return run(predictor, inputs, options)
