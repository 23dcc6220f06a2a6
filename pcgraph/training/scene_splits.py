"""Opens scenes for training or scoring, choosing what the settings leave open."""

from pathlib import Path
from typing import Any

import numpy as np

from pcgraph.data import cache, scenes
from pcgraph.data.items import Splits
from pcgraph.data.scene_sources import Listing, Source
from pcgraph.errors import InputError
from pcgraph.inference import Predictor
from pcgraph.io.progress import progress, say
from pcgraph.superpoints import spacing
from pcgraph.training.settings import Settings
from pcgraph.transforms import Classes, ScenePreprocessing, attributes

_FEWEST_VOXELS = 2  # For batch norm.
_SPARSEST = 12  # In voxels: a thinned copy with a wider spacing has no shapes left to learn.


def _preprocessing(sources: list[Source], settings: Settings, folder: Path) -> ScenePreprocessing:
    """Fills in `settings.voxel` and `settings.features` from the data where they are not given."""
    if settings.voxel is None or settings.features is None:
        surveys = [
            scenes.survey(source, folder) for source in progress(sources, "Measuring scenes")
        ]
        surveys = [survey for survey in surveys if survey.points > 1] or surveys
        if settings.voxel is None:
            voxels = [survey.voxel for survey in surveys]
            settings.voxel = float(np.quantile(voxels, 0.5, method="higher"))
        if settings.features is None:
            usual = attributes.SOURCES
            settings.features = [
                n for n in usual if all(n in survey.features for survey in surveys)
            ]
    features = tuple(dict.fromkeys([*settings.features, *settings.optional_features]))
    superpoints = settings.regularization, settings.min_size
    optional = tuple(settings.optional_features)
    return ScenePreprocessing(settings.voxel, features, optional, settings.points, *superpoints)


def _classes(train: list[scenes.LabelledScene], found: Listing, settings: Settings) -> Classes:
    codes = sorted({int(code) for scene in train for code in scene.codes if code >= 0})
    if settings.classes:
        return Classes.parse(settings.classes)
    if found.classes is None and len(codes) < 2:
        raise InputError(f"the training scenes need two or more label codes, but have only {codes}")
    return found.classes or Classes.of_codes(codes)


def training_splits(found: Listing, settings: Settings) -> Splits:
    if "train" not in found.splits:
        raise InputError(f"there are no scenes to train on, only {' and '.join(found.splits)}")
    folder = cache.folder(settings.cache)
    sources = found.splits["train"]
    preprocessing = _preprocessing(sources, settings, folder)

    def load(source: Source, variant: Any = None) -> scenes.LabelledScene:
        return scenes.load_scene(source, preprocessing, settings.label_field, folder, variant)

    train = [load(source) for source in progress(sources, "Preparing scenes")]
    val = [load(source) for source in found.splits.get("val", [])]
    classes, options = _classes(train, found, settings), {"label_field": settings.label_field}
    held: dict[str, Any] = {}
    if "val" not in found.splits and settings.validation > 0:
        if settings.thinning:
            raise InputError("thinning needs a val folder: its copies would cover held-out strips")
        share, train = min(settings.validation, 0.25), [scene for scene in train if len(scene)]
        val = [scene.part("val", share) for scene in train]
        train = [scene.part("train", share) for scene in train]
        held = {
            "held_out": {"share": share, "scenes": [cache.content_key(s.files) for s in sources]}
        }
    copies = [(number, share, settings.relief) for number, share in enumerate(settings.thinning)]
    thinned = (load(source, copy) for source in progress(sources, "Thinning") for copy in copies)
    train += [copy for copy in thinned if spacing(copy.scene.pos) < _SPARSEST * preprocessing.voxel]
    train = [scene for scene in train if len(scene) >= _FEWEST_VOXELS]
    sets = scenes.label_sets(train, classes) if train else None
    crops = scenes.Crops(train, preprocessing, classes, sets)
    if sets is None or not crops.totals().any():
        raise InputError(f"no training point has any of the codes in {classes.as_dict()}")
    crops.augmentation = settings.augmentation
    frequencies = crops.totals() @ (sets / sets.sum(1, keepdims=True))
    for name in np.array(classes.names)[frequencies == 0]:
        say(f"no training point is of class {name}")
    pieces = scenes.Pieces(val, preprocessing, classes)
    validation = pieces if len(pieces) else None
    sizes = preprocessing.channels, 3, frequencies, sets
    return Splits("segmentation", classes, preprocessing, crops, validation, *sizes, options | held)


def has_strips(found: Listing, predictor: Predictor, split: str | None) -> bool:
    """Whether `split` is no folder of the data, but strips that training cut from its scenes."""
    cut = predictor.options.get("held_out", {}).get("scenes", ())
    if (split or "test") in found.splits or split not in (None, "val", "test"):
        return False
    return any(cache.content_key(source.files) in cut for source in found.splits.get("train", []))


def test_items(
    found: Listing, split: str | None, predictor: Predictor, classes: Classes, settings: Settings
) -> scenes.Pieces:
    """Of a scene that the model was trained on without a val folder, only its strip is scored."""
    preprocessing, held = predictor.preprocessing, predictor.options.get("held_out", {})
    assert isinstance(preprocessing, ScenePreprocessing)
    field, loaded = settings.label_field or predictor.options.get("label_field"), []
    sources = found.splits.get(split or "test", found.splits.get("train", []))
    for source in progress(sources, "Preparing scenes"):
        scene = scenes.load_scene(source, preprocessing, field, cache.folder(settings.cache))
        was_cut = cache.content_key(source.files) in held.get("scenes", ()) and len(scene)
        loaded.append(scene.part(split or "test", held["share"]) if was_cut else scene)
    return scenes.Pieces(loaded, preprocessing, classes)
