"""Prediction from files to files."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcgraph.errors import InputError, existing
from pcgraph.inference.predictor import Predictor, Segmentation
from pcgraph.io import PointCloud, las
from pcgraph.io.formats import READERS, WRITERS, format_of, point_files
from pcgraph.io.output import refuse_overwriting, write_csv, write_text


def input_files(inputs: Sequence[str | Path]) -> list[Path]:
    """The files named, and the point files in the folders named."""
    files: list[Path] = []
    for path in map(existing, inputs):
        found = point_files(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: it holds no point file")
        files += found
    return list(dict.fromkeys(files))


def output_files(inputs: Sequence[Path], out: Path, as_folder: bool) -> list[Path]:
    """`out` itself, or a file in it for each input. Refuses any that would replace another file."""
    if not (as_folder or out.is_dir()) and out.suffix:
        format_of(out, WRITERS)
        outputs = [out]
    elif out.suffix.lower() in READERS and not out.is_dir():
        raise InputError(f"{out}: with several inputs or a folder of them, --out is a folder")
    else:
        outputs = [
            out / (p.name if p.suffix.lower() in WRITERS else f"{p.stem}.ply") for p in inputs
        ]
    name, count = Counter(path.name.casefold() for path in outputs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{out}: {count} inputs would all be written to {name}")
    refuse_overwriting(inputs, outputs)
    return outputs


def output_field(predictor: Predictor, cloud: PointCloud, out: Path, name: str | None) -> str:
    """The field that gets the labels. Raises if it cannot hold all the model's codes."""
    name = name or predictor.options.get("label_field")
    is_las = format_of(out, WRITERS) == "las"
    stored = cloud.label_field(name or ("classification" if is_las else None))
    field = stored or name or "classification"
    if is_las:
        rules = predictor.options.get("by_height", {}).values()
        codes = [*predictor.classes.written, *(code for rule in rules for code in rule["codes"])]
        try:
            las.check_field(cloud, field, np.array(codes))
        except InputError as error:
            raise InputError(
                f"{cloud.name}: {error}. Write the labels to a new field with --label_field NAME"
            ) from error
    return field


def labelled(
    cloud: PointCloud, result: Segmentation, field: str, confidence: bool, superpoints: bool
) -> PointCloud:
    """`cloud` with the labels in `field`, in that field's own type where they fit it."""
    old = cloud.fields.get(field, np.empty(0, np.uint8))
    codes = result.codes.astype(old.dtype if old.dtype.kind in "iuf" else np.uint8)
    fields = {
        field: codes if np.array_equal(codes, result.codes) else result.codes.astype(np.int32)
    }
    if confidence:
        fields["confidence"] = result.confidence
    if superpoints and result.superpoints is not None:
        fields["superpoint"] = result.superpoints
    return cloud.with_fields(**fields)


def shape_table_path(inputs: Sequence[Path], out: Path) -> Path:
    path = out / "predictions.csv" if out.is_dir() or not out.suffix else out
    refuse_overwriting(inputs, [path])
    if path.suffix.lower() in READERS:
        raise InputError(f"{out}: this model names whole shapes, so --out is a .csv or .json table")
    return path


def write_shape_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Rows of file, class and confidence, as JSON if the name says so and otherwise as CSV."""
    if path.suffix.lower() == ".json":
        write_text(path, json.dumps(rows, indent=2) + "\n")
    else:
        write_csv(path, rows)
