"""`pcgraph predict`"""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from pcgraph import user_code
from pcgraph.classes import LAS_NAMES
from pcgraph.cli import exit_status
from pcgraph.cli.parser import (
    add_columns,
    add_frame,
    add_memory,
    add_overwrite,
    add_user_code,
    parse,
    parser_for,
    user_code_files,
)
from pcgraph.errors import InputError
from pcgraph.inference.compilation import before_first_scene
from pcgraph.inference.devices import device_for, work_in
from pcgraph.inference.files import Request
from pcgraph.inference.folders import classify_files, classify_recorded
from pcgraph.inference.saved import PACKAGED, locate
from pcgraph.io import read
from pcgraph.io.chunks import Reader
from pcgraph.io.claims import claimed, locked_folder
from pcgraph.io.delivery import parse_keep
from pcgraph.io.fields import words
from pcgraph.io.output import write_csv, write_text
from pcgraph.io.paths import (
    extra_output,
    input_files,
    output_files,
    output_path,
    refuse_overwriting,
)
from pcgraph.io.progress import say
from pcgraph.io.units import stated
from pcgraph.metrics import histograms
from pcgraph.superpoints import cloud_graph
from pcgraph.tiling.runners import Runner
from pcgraph.tiling.tiles import bytes_in, fits

_BYTES_PER_WORKER = 40_000_000  # Of input: with less, starting a process costs more than it saves.
_THREADS_PER_TILE = 4  # More would mostly wait, as part of the work on a tile is serial.
_MOST_NAMED = 5
_EXTRAS = {"graph": [".graphml"], "picture": [".png", ".jpg", ".pdf", ".svg"]}


def _all_read(inputs: list[Path], request: Request, options: dict[str, Any]) -> list[Path]:
    return [*inputs, locate(request.model), *user_code_files(options)]


def _name_shape(source: Path, request: Request) -> dict[str, Any]:
    found = request.predictor().fields(read(source, request.columns, request.units, request.up))
    row = {
        name: values[0] if values.dtype == object else values[0].tolist()
        for name, values in found.items()
    }
    return {
        name: round(value, 4) if isinstance(value, float) else value for name, value in row.items()
    }


def _name_shapes(
    inputs: list[Path], request: Request, runner: Runner, options: dict[str, Any]
) -> int:
    if "out" not in options:
        return _tabulate(inputs, request, runner, None)
    out = output_path(options["out"])
    out = out / "predictions.csv" if out.is_dir() or not out.suffix else out
    out = extra_output(out, [".csv", ".json"])
    with claimed([out], _all_read(inputs, request, options), options.get("overwrite", False)):
        return _tabulate(inputs, request, runner, out)


def _tabulate(inputs: list[Path], request: Request, runner: Runner, out: Path | None) -> int:
    outcomes = dict(
        runner.run(_name_shape, [(path.absolute(), request) for path in inputs], "Classifying")
    )
    found = [outcomes[number] for number in range(len(inputs))]
    rows = [
        {"file": str(p)} | row
        for p, row in zip(inputs, found, strict=True)
        if isinstance(row, dict)
    ]
    for row in rows:
        file, first, *rest = row.values()
        details = (f"({value:.2f})" if isinstance(value, float) else f"({value})" for value in rest)
        print(f"{file}: {first}", *details)
    if out is not None and rows:
        write_text(
            out, json.dumps(rows, indent=2) + "\n"
        ) if out.suffix.lower() == ".json" else write_csv(out, rows)
    return exit_status([error for error in found if isinstance(error, InputError)], len(inputs))


def _kept(summary: dict[str, Any]) -> str:
    kinds = {f"of code {code}": count for code, count in summary.get("kept", {}).items()}
    kinds |= {"withheld or noise": summary["flagged"]} if summary.get("flagged") else {}
    listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    return f"; kept {sum(kinds.values()):,} labels ({listed})" if kinds else ""


def _report(outcomes: Iterable[tuple[int, Any]], outputs: list[Path]) -> int:
    errors, doubts = [], {}
    for number, summary in outcomes:
        if isinstance(summary, InputError):
            errors.append(summary)
            continue
        total = summary["points"]
        shares = "".join(f", {name} {n / total:.0%}" for name, n in summary["classes"].items() if n)
        state = "already done, " if summary.get("skipped") else ""
        print(f"{outputs[number]}: {state}{total:,} points{shares}{_kept(summary)}", flush=True)
        for warning in summary.get("warnings", ()):
            say(warning)
        doubts[outputs[number].name] = summary.get("doubt", 0)
    worst = sorted(doubts, key=doubts.__getitem__, reverse=True)[
        : min(_MOST_NAMED, len(doubts) // 2)
    ]
    if named := [f"{name} ({doubts[name]:.1%})" for name in worst if doubts[name]]:
        say(f"Look first at these, where the model expects most errors: {', '.join(named)}")
    return exit_status(errors, len(outputs))


def _extras(out: Path, written: dict[str, str], request: Request, options: dict[str, Any]) -> None:
    """The graph and the picture, from the file that was written."""
    predictor, reader = request.predictor(), Reader(out)
    by_code, preprocessing = predictor.classes.by_code(), predictor.preprocessing
    field = (
        words([written["code"]])[0]
        if reader.head().find(written["code"]) is None
        else written["code"]
    )
    if "graph" in options:
        cloud = stated(reader.whole(), request.units, request.up)
        labels = cloud.labels(written["superpoint"])
        codes, places = np.unique(cloud.labels(field), return_inverse=True)
        # A code that was kept is none of the model's.
        named = [by_code.get(code, LAS_NAMES.get(code, str(code))) for code in codes.tolist()]
        names, merged = np.unique(named, return_inverse=True)
        commonest = names[histograms(labels, merged[places], len(names)).argmax(1)]
        cloud_graph(cloud, labels, preprocessing.ask("voxel")).write_graphml(
            options["graph"], commonest
        )
    if "picture" in options:
        from pcgraph.viz import views

        shown = (
            reader.through(request.tiling().counted).overview([field], views.STILL_POINTS).sample
        )
        views.still(
            shown.with_fields(classification=shown.labels(field)), options["picture"], names=by_code
        )


def _label_points(
    inputs: list[Path], request: Request, runner: Runner, options: dict[str, Any]
) -> int:
    if "out" not in options:
        raise InputError("say where the classified file goes with --out")
    predictor = request.predictor()
    if request.superpoints and not predictor.preprocessing.ask("has_superpoints"):
        raise InputError("this model has no superpoints; `pcgraph partition` makes them")
    as_folder = len(inputs) > 1 or Path(options["inputs"][0]).expanduser().is_dir()
    has_more = request.confidence or request.superpoints or request.height
    labels_alone = not (has_more or "picture" in options)
    if predictor.classes is None:
        if not labels_alone or request.label_field:
            raise InputError(
                f"this model gives {predictor.task.name}: it has no labels, confidence or picture"
            )
        labels_alone = False
    out, overwrite = output_path(options["out"]), options.get("overwrite", False)
    outputs = output_files(inputs, out, as_folder, labels_alone)
    extras = {
        name: extra_output(options[name], _EXTRAS[name]) for name in _EXTRAS if name in options
    }
    sources = _all_read(inputs, request, options)
    if as_folder:
        for name in extras:
            raise InputError(f"--{name} takes one input file")
        refuse_overwriting(sources, outputs)
        runner.enter_context(locked_folder(out, outputs))  # Until the workers have ended.
        return _report(classify_files(inputs, outputs, request, runner, overwrite), outputs)
    if "graph" in options and not fits(Reader(inputs[0], request.columns), request.tiling()):
        raise InputError(f"{inputs[0]}: --graph needs the scene to fit in --memory")
    with claimed([*outputs, *extras.values()], sources, overwrite):
        job = inputs[0].absolute(), outputs[0].absolute(), request, overwrite
        (summary,) = Runner().results(partial(classify_recorded, runner=runner), [job], "")
        if extras:
            _extras(outputs[0], summary["fields"], request, options)
    return _report([(0, summary)], outputs)


def _request(options: dict[str, Any]) -> Request:
    """Its paths are absolute, for processes that start elsewhere."""
    given = {
        field.name: options[field.name]
        for field in dataclasses.fields(Request)
        if field.name in options
    }
    model = locate(given.get("model", "aerial"))
    given["model"] = model.stem if model.parent == PACKAGED else str(model.absolute())
    given["code"] = tuple(
        str(Path(code).expanduser().absolute()) if user_code.file_of(code) else code
        for code in given.get("code", ())
    )
    given["keep"] = parse_keep(given.get("keep"))
    given["superpoints"] = given.get("superpoints", False) or "graph" in options
    return Request(**given)


def _workers(inputs: list[Path], request: Request) -> int:
    by_memory = psutil.virtual_memory().available // bytes_in(request.memory)
    by_size = sum(path.stat().st_size for path in inputs) // _BYTES_PER_WORKER
    threads = torch.get_num_threads()
    by_cores = max(min(threads, len(inputs)), threads // _THREADS_PER_TILE)
    return max(1, min(by_cores, by_memory, by_size)) if request.device == "cpu" else 1


def main(arguments: Sequence[str]) -> int:
    parser = parser_for("predict")
    parser.add_argument("inputs", type=str, nargs="+", help="point files, or folders of them")
    parser.add_argument("--out", type=str, help="a file or folder; for shapes, a .csv or .json")
    parser.add_argument(
        "--model", type=str, help="a run's folder or a model file; by default aerial"
    )
    parser.add_argument(
        "--label_field",
        "--label-field",
        type=str,
        help="write the labels to this field, and leave the file's own as they are",
    )
    text = "points with these codes keep them; by default, codes that the model lacks. Or none"
    parser.add_argument("--keep", type=str, nargs="+", help=text)
    parser.add_argument("--category", type=str, help="for a model of parts, what the shapes are")
    parser.add_argument("--confidence", action="store_true", help="add each point's confidence")
    parser.add_argument("--superpoints", action="store_true", help="add each point's superpoint")
    parser.add_argument(
        "--height", action="store_true", help="add each point's height above ground"
    )
    parser.add_argument("--graph", type=str, help="also write the superpoint graph, as .graphml")
    parser.add_argument("--picture", type=str, help="also draw the result from above, as .png")
    text = "where the network runs, such as cpu or cuda; by default a GPU, if the job is large"
    parser.add_argument("--device", type=str, help=text)
    parser.add_argument(
        "--workers", type=int, help="processes to work in; by default chosen by the size of the job"
    )
    parser.add_argument("--scheduler", type=str, help="the address of a Dask cluster to run on")
    for add in (add_memory, add_columns, add_frame, add_user_code, add_overwrite):
        add(parser)
    options = parse(parser, arguments)
    inputs, request = input_files(options["inputs"]), _request(options)
    request.predictor().category_number(request.category)
    if request.predictor().preprocessing.ask("has_superpoints"):
        before_first_scene()
    workers = options.get("workers") or _workers(inputs, request)
    if "device" not in options and "scheduler" not in options:  # A cluster may have no GPU.
        device = device_for(work_in(inputs, request.predictor()), workers, bytes_in(request.memory))
        request = dataclasses.replace(request, device=device)
        if device != "cpu":
            say("The network runs on the GPU. --device cpu keeps it on the CPU.")
    with Runner(workers, torch.get_num_threads(), options.get("scheduler")) as runner:
        if request.predictor().task.per_point:
            return _label_points(inputs, request, runner, options)
        return _name_shapes(inputs, request, runner, options)
