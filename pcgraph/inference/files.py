"""Classifying one file, of any size, into its copy."""

import functools
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcgraph import user_code
from pcgraph.data import seen
from pcgraph.errors import InputError
from pcgraph.fingerprint import fingerprint
from pcgraph.inference.description import code_of
from pcgraph.inference.predictor import Predictor
from pcgraph.inference.saved import load, locate
from pcgraph.io import PointCloud, las_output, write
from pcgraph.io.chunks import Reader, SceneSummary
from pcgraph.io.columns import is_axis
from pcgraph.io.delivery import FLAG_FIELDS
from pcgraph.io.digest import content_key, key_of
from pcgraph.io.formats import WRITERS, check_output, format_of
from pcgraph.tiling.runners import Runner
from pcgraph.tiling.stream import Results, Steps, rewrite
from pcgraph.tiling.tiles import DEFAULT_MEMORY, Tiling
from pcgraph.transforms import attributes


@dataclass(frozen=True)
class Request:
    """What to do to each file. It names the model, so that it can travel to other processes."""

    model: str = "aerial"
    code: tuple[str, ...] = ()  # The user code that the model needs.
    label_field: str | None = None
    category: str | None = None
    confidence: bool = False
    superpoints: bool = False
    height: bool = False
    keep: tuple[int, ...] | None = None
    columns: str | None = None
    units: str | None = None
    up: str | None = None
    memory: str = DEFAULT_MEMORY
    device: str = "cpu"

    def predictor(self) -> Predictor:
        return _loaded(
            self.model, self.code, self.device, content_key([locate(self.model)]), self._modules()
        )

    def _modules(self) -> tuple[Any, ...]:
        """They are others once a file of the user's, or one that it imports, has been edited."""
        return tuple(user_code.opened(str(f)) for f in map(user_code.file_of, self.code) if f)

    def model_key(self) -> str:
        code = map(fingerprint, code_of(self.predictor()))
        return key_of([content_key([locate(self.model)]), *code])

    def tiling(self) -> Tiling:
        predictor = self.predictor()
        counted = predictor.task.counted(self.units, self.up)
        return predictor.preprocessing.tiling(self.memory, counted)


@functools.lru_cache(maxsize=2)
def _loaded(model: str, code: tuple[str, ...], device: str, *versions: Any) -> Predictor:
    return load(model, device=device, code=code or None)


def _label_field(
    predictor: Predictor, cloud: PointCloud, out: Path, name: str | None
) -> tuple[str, np.dtype]:
    """The field that gets the labels, and its type. Raises if it cannot hold the model's codes."""
    name = name or predictor.options.get("label_field")
    if name is not None and is_axis(name):
        raise InputError(f"{name} is a coordinate, and cannot take the labels")
    field = (cloud.stored_key(name) or name) if name else cloud.label_field() or "classification"
    codes = np.array([predictor.no_label, *predictor.task.writable])
    if format_of(out, WRITERS) == "las":
        try:
            las_output.check_field(cloud, field, codes)
        except ValueError as error:
            advice = "Write the labels to a new field with --label_field NAME"
            raise InputError(f"{cloud.name}: {error}. {advice}") from error
    old = cloud.stored[field].values if field in cloud.stored else cloud.fields.get(field)
    dtype = old.dtype if old is not None and old.dtype.kind in "iuf" else np.dtype(np.uint8)
    return field, dtype if np.array_equal(codes.astype(dtype), codes) else np.dtype(np.int32)


def _labels(request: Request, dtype: np.dtype, cloud: PointCloud, whole: SceneSummary) -> Results:
    found = request.predictor().fields(cloud, whole, request.category, height=request.height)
    if not request.superpoints:
        found.pop("superpoint", None)
    return found | {"code": found["code"].astype(dtype), "class": found["class"].astype(np.int16)}


def classify_file(
    source: Path,
    out: Path,
    request: Request,
    context: PointCloud | None = None,
    runner: Runner | None = None,
) -> dict[str, Any]:
    """Write `source` to `out` with its labels or normals; return a summary for its receipt.

    The tiles of a large file are shared among the workers of `runner`.
    """
    predictor, reader = request.predictor(), Reader(source, request.columns)
    attributes.check(head := reader.head(), predictor.preprocessing.fields)
    check_output(head, out)
    if predictor.classes is None:
        cloud = reader.whole()
        write(out, cloud.with_fields(**predictor.fields(cloud, units=request.units, up=request.up)))
        return {"points": reader.count, "classes": {}, "fields": {}}
    names = predictor.classes.names
    field, dtype = _label_field(predictor, head, out, request.label_field)
    own_field = field
    is_label_file = format_of(out, WRITERS) == "labels"
    if is_label_file:  # It gets the classes alone, and not the input's own instances.
        field, dtype = "classification", np.dtype(np.int64)
    written = {"code": field, "confidence": head.free_name("confidence", np.float32)}
    written["superpoint"] = head.free_name("superpoint", np.int32)
    written["height"] = head.free_name("HeightAboveGround", np.float32)
    doubt = np.zeros(1)
    counts, kept = np.zeros(len(names) + 1, np.int64), Counter[int | None]()
    warnings: list[str] | None = None
    predictor.keep_codes(head.take(np.arange(0)), {}, own_field, request.keep)  # Before the work.

    def check(tile: PointCloud) -> None:
        nonlocal warnings
        if warnings is None and len(tile) > 1:
            warnings = predictor.check(tile, request.up is not None)

    def finish(chunk: PointCloud, results: Results) -> PointCloud:
        kept.update(predictor.keep_codes(chunk, results, own_field, request.keep))
        classes = results.pop("class")
        confidence = results["confidence"] if request.confidence else results.pop("confidence")
        counts[:] += np.bincount(classes + 1, minlength=len(counts))
        doubt[:] += (1 - confidence[classes >= 0]).sum(dtype=np.float64)
        for name in results.keys() - written.keys():  # Those of a user's own task.
            written[name] = head.free_name(name, results[name].dtype.type)
        added = {written[name]: values for name, values in results.items()}
        if is_label_file:
            return PointCloud(chunk.xyz, added)
        return replace(chunk, fields=chunk.fields | added)

    steps = Steps(
        functools.partial(_labels, request, dtype), finish, [own_field, *FLAG_FIELDS], check
    )
    runner = runner or Runner(threads=torch.get_num_threads())
    rewrite(reader, out, request.tiling(), steps, runner, context)
    return {
        "points": reader.count,
        "classes": dict(zip(names, counts[1:].tolist(), strict=True)),
        "fields": written,
        "doubt": float(doubt[0] / max(1, counts[1:].sum())),
        "flagged": kept.pop(None, 0),
        "kept": {str(code): count for code, count in kept.most_common()},
        "model_codes": predictor.task.writable,
        "seen": seen.roles(predictor.options, [content_key([source])])[0],
        "warnings": warnings or [],
    }
