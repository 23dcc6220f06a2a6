"""Opens scenes for training or scoring, choosing what the settings leave open."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcgraph.data import cache, prepared, scenes
from pcgraph.data.items import Splits
from pcgraph.data.prepared import CachedTile, Variant
from pcgraph.data.scene_sources import Listing, Source
from pcgraph.errors import InputError
from pcgraph.inference import Predictor
from pcgraph.io.digest import content_key
from pcgraph.io.progress import say
from pcgraph.tiling.runners import Runner
from pcgraph.training.settings import Settings
from pcgraph.transforms import Classes, ScenePreprocessing, attributes

_FEWEST_VOXELS = 2  # For batch norm.


def _sources(found: Listing, split: str, settings: Settings) -> list[Source]:
    """With absolute paths, for a cluster's workers."""
    return [
        replace(
            source, files=tuple(file.absolute() for file in source.files), columns=settings.columns
        )
        for source in found.splits.get(split, [])
    ]


def _preprocessing(sources: list[Source], settings: Settings, runner: Runner) -> ScenePreprocessing:
    """Fills in `settings.voxel` and `settings.features` from the data where they are not given."""
    if settings.voxel is None or settings.features is None:
        jobs = [(source, cache.folder(settings.cache)) for source in sources]
        surveys = runner.results(prepared.survey, jobs, "Measuring scenes")
        surveys = [survey for survey in surveys if survey["points"] > 1] or surveys
        if settings.voxel is None:
            settings.voxel = float(np.quantile([s["voxel"] for s in surveys], 0.5, method="higher"))
        if settings.features is None:
            settings.features = [
                n for n in attributes.USUAL if all(n in s["features"] for s in surveys)
            ]
    features = tuple(dict.fromkeys([*settings.features, *settings.optional_features]))
    superpoints = settings.regularization, settings.min_size
    optional = tuple(settings.optional_features)
    return ScenePreprocessing(settings.voxel, features, optional, settings.points, *superpoints)


def _prepared(
    sources: Sequence[Source],
    preprocessing: ScenePreprocessing,
    settings: Settings,
    runner: Runner,
    variants: Sequence[Variant | None] = (None,),
) -> list[list[CachedTile]]:
    shared = preprocessing, settings.label_field, cache.folder(settings.cache)
    jobs = [(source, *shared, variant) for source in sources for variant in variants]
    return runner.results(prepared.prepare, jobs, "Preparing scenes")


def _classes(train: list[CachedTile], found: Listing, settings: Settings) -> Classes:
    codes = sorted({code for tile in train for code in tile.codes})
    if settings.classes:
        return Classes.parse(settings.classes)
    if found.classes is None and len(codes) < 2:
        raise InputError(f"the training scenes need two or more label codes, but have only {codes}")
    return found.classes or Classes.of_codes(codes)


def training_splits(found: Listing, settings: Settings) -> Splits:
    if "train" not in found.splits:
        raise InputError(f"there are no scenes to train on, only {' and '.join(found.splits)}")
    needs_strips = "val" not in found.splits and settings.validation > 0
    if needs_strips and settings.thinning:
        raise InputError("thinning needs a val folder: its copies would cover held-out strips")
    sources, copies = _sources(found, "train", settings), enumerate(settings.thinning)
    trained = {content_key(source.files) for source in sources}
    for source in (s for split in ("val", "test") for s in found.splits.get(split, [])):
        if content_key(source.files) in trained:
            say(f"{source}: the same file is in train, so its score will be too high")
    variants = [Variant(number, share, settings.relief) for number, share in copies]
    with Runner(scheduler=settings.scheduler) as runner:
        preprocessing = _preprocessing(sources, settings, runner)
        train, val = (
            [
                tile
                for own in _prepared(listed, preprocessing, settings, runner, each)
                for tile in own
            ]
            for listed, each in (
                (sources, [None, *variants]),
                (_sources(found, "val", settings), [None]),
            )
        )
    classes = _classes(train, found, settings)
    options: dict[str, Any] = {"label_field": settings.label_field}
    if needs_strips:
        share = min(settings.validation, 0.25)
        train, val = ([tile.part(split, share) for tile in train] for split in ("train", "val"))
        options["held_out"] = {"share": share, "scenes": [content_key(s.files) for s in sources]}
    train = [tile for tile in train if tile.voxels >= _FEWEST_VOXELS]
    sets = scenes.label_sets(train, classes)
    crops = scenes.Crops(train, preprocessing, classes, sets)
    if not crops.totals.any():
        raise InputError(f"no training point has any of the codes in {classes.as_dict()}")
    crops.augmentation = settings.augmentation
    frequencies = crops.totals.sum(0) @ (sets / sets.sum(1, keepdims=True))
    for name in np.array(classes.names)[frequencies == 0]:
        say(f"no training point is of class {name}")
    pieces = scenes.Pieces(val, preprocessing, classes)
    sizes = preprocessing.channels, 3, frequencies, sets
    return Splits("segmentation", classes, preprocessing, crops, pieces or None, *sizes, options)


def has_strips(found: Listing, predictor: Predictor, split: str | None) -> bool:
    """Whether `split` is no folder of the data, but strips that training cut from its scenes."""
    cut = predictor.options.get("held_out", {}).get("scenes", ())
    if (split or "test") in found.splits or split not in (None, "val", "test"):
        return False
    return any(content_key(source.files) in cut for source in found.splits.get("train", []))


def test_items(
    found: Listing, split: str | None, predictor: Predictor, classes: Classes, settings: Settings
) -> scenes.Pieces:
    """Of a scene that the model was trained on without a val folder, only its strip is scored."""
    preprocessing, held = predictor.preprocessing, predictor.options.get("held_out", {})
    assert isinstance(preprocessing, ScenePreprocessing)
    settings = replace(
        settings, label_field=settings.label_field or predictor.options.get("label_field")
    )
    split, tiles = split or "test", []
    sources = _sources(found, split if split in found.splits else "train", settings)
    with Runner() as runner:
        for source, own in zip(
            sources, _prepared(sources, preprocessing, settings, runner), strict=True
        ):
            was_cut = content_key(source.files) in held.get("scenes", ())
            tiles += [tile.part(split, held["share"]) if was_cut else tile for tile in own]
    return scenes.Pieces(tiles, preprocessing, classes)
