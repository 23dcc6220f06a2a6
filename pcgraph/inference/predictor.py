"""A trained model with its preprocessing and classes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.io import PointCloud, read
from pcgraph.io.chunks import Whole
from pcgraph.models import Model
from pcgraph.transforms import Classes, Preprocessing, ScenePreprocessing
from pcgraph.transforms.crops import CropIndex

Input = PointCloud | np.ndarray | str | Path


def as_cloud(source: Input) -> PointCloud:
    if isinstance(source, str | Path):
        return read(source)
    return source if isinstance(source, PointCloud) else PointCloud(source)


class Segmentation(NamedTuple):
    """One entry for each input point. One that is not finite has the predictor's `no_label`,
    a confidence of 0, and -1 for its class and its superpoint."""

    codes: np.ndarray
    classes: np.ndarray  # Numbers into the predictor's `classes.names`.
    confidence: np.ndarray
    superpoints: np.ndarray | None


class _Scored(NamedTuple):
    """Results for the rows that the model saw, and each input point's row, or -1."""

    probabilities: np.ndarray
    owner: np.ndarray
    heights: np.ndarray | None = None
    superpoints: np.ndarray | None = None

    def spread(self, values: np.ndarray, missing: float) -> np.ndarray:
        blank = np.full((1, *values.shape[1:]), missing, values.dtype)
        return np.concatenate([values, blank]).take(self.owner, axis=0)


@dataclass
class Predictor:
    """`options` may hold `label_field`, and `by_height`: for a class, the `codes` to write below,
    between and above the heights `limits`."""

    model: Model
    preprocessing: Preprocessing
    classes: Classes
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> str:
        return self.model.spec["task"]

    @property
    def no_label(self) -> int:
        """The lowest code that no class uses. In LAS, 0 means never classified."""
        used = {code for codes in self.classes.codes for code in codes}
        return min(set(range(len(used) + 1)) - used)

    def _softmax(self, data: Data) -> np.ndarray:
        with torch.inference_mode():
            logits = self.model.eval()(data.to(next(self.model.parameters()).device))
            return logits.float().T.contiguous().softmax(0).T.numpy(force=True)

    def _score_scene(
        self, cloud: PointCloud, preprocessing: ScenePreprocessing, whole: Whole | None
    ) -> _Scored:
        scene, owner = preprocessing.from_cloud(cloud, whole)
        found = np.empty((len(scene.pos), len(self.classes)), np.float32)
        labels = None if preprocessing.regularization is None else np.full(len(found), -1, np.int32)
        index = CropIndex(scene.pos)
        for rows, core in (preprocessing.piece(index, own) for own in preprocessing.cores(index)):
            data = preprocessing.to_data(scene.take(rows))
            if labels is not None:
                own = data.superpoint.numpy()[core]
                labels[rows[core]] = labels.max() + np.cumsum(np.bincount(own) > 0)[own]
            found[rows[core]] = self._softmax(data)[core]
        return _Scored(found, owner, scene.heights[:, 0], labels)

    def _score(self, source: Input, whole: Whole | None = None) -> _Scored:
        cloud = as_cloud(source)
        if isinstance(self.preprocessing, ScenePreprocessing):
            return self._score_scene(cloud, self.preprocessing, whole)
        shape, owner = self.preprocessing.from_cloud(cloud), np.full(len(cloud), -1)
        if self.task != "classification":
            owner[shape.rows] = np.arange(len(shape.rows))
        return _Scored(self._softmax(self.preprocessing.to_data(shape)), owner)

    def probabilities(self, source: Input) -> np.ndarray:
        """`[classes]` for a shape, and otherwise `[points, classes]`."""
        scored = self._score(source)
        found = scored.probabilities
        return found[0] if self.task == "classification" else scored.spread(found, 0)

    def segment(self, source: Input, whole: Whole | None = None) -> Segmentation:
        """Label each point. `whole` is given where `source` is one tile of a scene."""
        if self.task == "classification":
            raise InputError("this model classifies whole shapes, and does not label points")
        scored = self._score(source, whole)
        best = scored.probabilities.argmax(1)
        codes, confidence = (
            self.classes.written[best],
            scored.probabilities[np.arange(len(best)), best],
        )
        for name, rule in self.options.get("by_height", {}).items():
            assert scored.heights is not None
            rows = best == self.classes.names.index(name)
            codes[rows] = np.take(rule["codes"], np.digitize(scored.heights[rows], rule["limits"]))
        superpoints = None if scored.superpoints is None else scored.spread(scored.superpoints, -1)
        labels = scored.spread(codes, self.no_label), scored.spread(best, -1)
        return Segmentation(*labels, scored.spread(confidence, 0), superpoints)

    def predict(self, source: Input) -> Any:
        """A shape's class name, or an array of each point's class code."""
        if self.task == "classification":
            return self.classes.names[self.probabilities(source).argmax()]
        return self.segment(source).codes
