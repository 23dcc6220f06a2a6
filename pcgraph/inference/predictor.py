"""A trained model with its preprocessing and classes."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Batch, Data

from pcgraph.classes import Classes
from pcgraph.errors import InputError
from pcgraph.io import PointCloud, read, survey
from pcgraph.io.chunks import SceneSummary
from pcgraph.io.delivery import flagged, kept, parse_keep
from pcgraph.io.progress import say
from pcgraph.tasks import Task, kind_of
from pcgraph.tasks.task import Fields
from pcgraph.tiling.stitching import without_gaps
from pcgraph.transforms import Pipeline
from pcgraph.transforms.points import owners, rows_for

Input = PointCloud | np.ndarray | str | Path
# Tiles are prepared side by side, but a user's network may keep state between its layers.
_ONE_NETWORK_AT_A_TIME = threading.RLock()


def as_cloud(source: Input) -> PointCloud:
    if isinstance(source, str | Path):
        return read(source)
    if isinstance(source, PointCloud):
        return source
    xyz = np.asarray(source)
    return PointCloud(np.pad(xyz, [(0, 0), (0, 1)]) if xyz.shape[1:] == (2,) else xyz)


class Segmentation(NamedTuple):
    """One entry for each input point. One that the model did not label has a confidence of 0 and
    the class -1. It keeps its code, or else has the predictor's `no_label`."""

    codes: np.ndarray
    classes: np.ndarray  # Numbers into the predictor's `classes.names`.
    confidence: np.ndarray
    superpoints: np.ndarray | None


class _Seen(NamedTuple):
    """The model's output for the rows of `whole`, and each input point's row or -1."""

    out: np.ndarray
    whole: Data
    owner: np.ndarray | None = None
    superpoints: np.ndarray | None = None

    def heights(self) -> np.ndarray:
        """Each point's own above the ground, in metres."""
        if "heights" not in self.whole:
            raise InputError("only a model of scenes finds the ground, and so heights above it")
        found = np.full(len(self.owner), np.nan, np.float32)  # type: ignore[arg-type]
        of_voxels = self.whole.heights[:, 0].numpy()
        found[self.whole.rows] = of_voxels[self.whole.owner] + self.whole.above_voxel
        return found

    def spread(self, values: np.ndarray, missing: float) -> np.ndarray:
        if self.owner is None:
            return values
        fill = np.nan_to_num(missing, nan=-1) if values.dtype.kind in "iu" else missing
        blank = np.full((1, *values.shape[1:]), fill).astype(values.dtype)
        return np.concatenate([values, blank]).take(self.owner, axis=0)


@dataclass
class Predictor:
    """`preprocessing` is a `Pipeline`. `options` may hold `label_field`, and `by_height`: for a
    class, the `codes` to write below, between and above the heights `limits`. For parts, it holds
    `parts`: how many each category has.
    """

    model: Any
    preprocessing: Pipeline
    classes: Any
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return kind_of(self.model.spec["task"])(self.classes, self.options)

    @property
    def no_label(self) -> int:
        """The lowest code that no class uses. In LAS, 0 means never classified."""
        return int(self.task.missing("code"))

    def _out(self, batch: Batch) -> np.ndarray:
        with _ONE_NETWORK_AT_A_TIME, torch.inference_mode():
            out = self.model.eval()(batch.to(next(self.model.parameters()).device))
            return self.task.activated(out.float()).numpy(force=True)

    def category_number(self, category: str | None) -> int:
        names = list(self.task.categories)
        if category is not None and not names:
            raise InputError("only a model of parts takes a category")
        if category is None and len(names) > 1:
            raise InputError(f"name the shape's category (--category): {', '.join(names)}")
        return (
            0 if category is None else Classes.numbered(names).number_of(str(category), "category")
        )

    def check(self, counted: PointCloud, is_up_stated: bool) -> list[str]:
        """Refuse a scene that the model cannot have been meant for. Returns any warnings."""
        if (voxel := self.preprocessing.ask("voxel")) is None:
            return []
        found, trained_on = survey.measure(counted), self.options.get("trained_on")
        return survey.check(counted.name, found, voxel, trained_on, is_up_stated)

    def keep_codes(
        self, cloud: PointCloud, found: Fields, field: str | None, keep: Sequence[int] | None
    ) -> Counter[int | None]:
        """Put back the codes of `field` that stay, and count them: the flagged under None."""
        if field is None or field not in cloud.fields:
            if keep:
                raise InputError(f"{cloud.name}: --keep needs labels in the field that is written")
            return Counter()
        left_out = flagged(cloud, self.task.noise_codes_wanted)
        stays = left_out | kept(cloud, field, keep, self.task.writable)
        if not stays.any():
            return Counter()
        codes = cloud.labels(field)
        found["code"] = np.where(stays, codes, found["code"]).astype(found["code"].dtype)
        for name in found.keys() & {"class", "confidence"}:
            found[name][stays] = self.task.missing(name)
        counts = np.unique(codes[stays & ~left_out], return_counts=True)
        pairs = zip(*(column.tolist() for column in counts), strict=True)
        return +Counter({**dict(pairs), None: int(left_out.sum())})

    def _see(
        self,
        cloud: PointCloud,
        scene: SceneSummary | None,
        category: str | None,
        units: str | None = None,
        up: str | None = None,
    ) -> _Seen:
        number, pipeline, task = self.category_number(category), self.preprocessing, self.task
        if scene is None:
            cloud = task.counted(units, up)(cloud)
            for warning in self.check(cloud, up is not None):
                say(warning)
        whole = pipeline.whole(cloud, scene)
        if not task.per_point:
            return _Seen(self._out(Batch.from_data_list([pipeline.piece(whole)])), whole)
        if scene is not None and scene.wanted is not None:
            whole.wanted = rows_for(whole, scene.wanted)
        found = np.zeros((len(whole.pos), len(self.classes or ()) or task.outputs), np.float32)
        labels = np.full(len(found), -1, np.int32) if pipeline.ask("has_superpoints") else None
        cover, count = pipeline.cut.cover(whole), 0
        while some := list(islice(cover, pipeline.cut.batch_size)):
            batch = Batch.from_data_list([pipeline.piece(whole, rows) for rows, _ in some])
            batch.category = torch.full([len(some)], number)
            rows, is_own = map(np.concatenate, zip(*some, strict=True))
            own = np.flatnonzero(is_own)
            rows = rows[own]
            if labels is not None:
                labels[rows] = numbers = count + without_gaps(batch.superpoint.numpy()[own])
                count = numbers.max() + 1
            for column, values in zip(found.T, self._out(batch).T, strict=True):
                column[rows] = values[own]  # Several times faster than by short rows.
        return _Seen(found, whole, owners(whole, len(cloud)), labels)

    def fields(
        self,
        source: Input,
        whole: SceneSummary | None = None,
        category: str | None = None,
        *,
        keep: Sequence[int] | str | None = None,
        units: str | None = None,
        up: str | None = None,
        height: bool = False,
    ) -> Fields:
        """The task's output fields, with a row for each point or one for the cloud.

        `keep`, `units`, `up` and `height` are the options of `pcgraph predict`. `whole` is given
        where `source` is one tile of a scene, and is then as the model must see it.
        """
        cloud, task = as_cloud(source), self.task
        seen = self._see(cloud, whole, category, units, up)
        found = task.decode(seen.out, seen.whole)
        if seen.superpoints is not None:
            found["superpoint"] = seen.superpoints
        found = {name: seen.spread(values, task.missing(name)) for name, values in found.items()}
        if height:
            found["height"] = seen.heights()
        if "code" in found and whole is None:
            field = cloud.label_field(self.options.get("label_field"))
            self.keep_codes(cloud, found, field, parse_keep(keep))
        return found

    def probabilities(self, source: Input, category: str | None = None, **frame: Any) -> np.ndarray:
        """`[classes]` for a shape, and otherwise `[points, classes]`. It takes `units` and `up`."""
        if self.classes is None:
            raise InputError(f"this model gives {self.task.name}, and has no classes")
        seen = self._see(as_cloud(source), None, category, **frame)
        return seen.spread(seen.out, 0) if self.task.per_point else seen.out[0]

    def segment(
        self,
        source: Input,
        whole: SceneSummary | None = None,
        category: str | None = None,
        **options: Any,
    ) -> Segmentation:
        """Label each point. The arguments are those of `fields`."""
        if self.classes is None or not self.task.per_point:
            raise InputError(f"this model is for {self.task.name}, and does not label points")
        found = self.fields(source, whole, category, **options)
        return Segmentation(
            found["code"], found["class"], found["confidence"], found.get("superpoint")
        )

    def predict(self, source: Input, category: str | None = None, **options: Any) -> Any:
        """A shape's class name, or an array of each point's class code or unit normal.

        A model of parts needs the shape's `category`. A point that is not finite has a zero normal.
        `options` are those of `fields`.
        """
        return self.task.answer(self.fields(source, None, category, **options))
