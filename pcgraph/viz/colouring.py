"""Ways to colour a cloud, shared by the page and the still picture."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb

from pcgraph.classes import LAS_NAMES, Classes
from pcgraph.errors import InputError, unknown
from pcgraph.io import PointCloud
from pcgraph.io.fields import COLOUR
from pcgraph.io.units import upright
from pcgraph.tiling.stitching import levels_in

NEVER_PREDICTED = "never predicted"
_GREY = "#c8c8c8"
_BY_NAME = {
    "ground": "#c9a66b",
    "vegetation": "#3f9b4f",
    "low vegetation": "#b5d66b",
    "medium vegetation": "#74bd5a",
    "high vegetation": "#2e8540",
    "building": "#d1495b",
    "other": "#4a7fb5",
    "unclassified": "#4a7fb5",
    "water": "#6fc7e0",
    "noise": "#e055d5",
    "high noise": "#9b6be8",
    "right": _GREY,
    "wrong": "#d7191c",
    "ignored": "#8fa3c4",
    NEVER_PREDICTED: "#f0c04a",
}
# Each map has its colours in groups of shades, so neighbours in this list are taken far apart.
_SPARE = [colormaps[name](3 * n % 20) for name in ("tab20", "tab20b", "tab20c") for n in range(20)]
_MOST_CATEGORIES = 40
_SHADES = 64


class Colouring(NamedTuple):
    """Each point's colour is `palette[shades]`. `legend` names some of the palette's entries."""

    shades: np.ndarray  # uint8
    palette: np.ndarray  # [at most 256, 3], from 0 to 1
    legend: dict[int, str]
    is_ramp: bool = False  # The legend then marks places on a scale, and not classes.


def _categories(values: np.ndarray, describe: Callable[[Any], tuple[str, int]]) -> Colouring:
    """`describe` gives a value's name, and a number for its colour if the name has none.

    So a colour does not depend on which other values there are, and panels compare.
    """
    found, shades = np.unique(values, return_inverse=True)
    described = [describe(value) for value in found.tolist()]
    numbers = dict(described)  # Values of one name are one class.
    texts = list(numbers)
    merged = np.array([texts.index(text) for text, _ in described], np.uint8)
    palette = [to_rgb(_BY_NAME.get(text, _SPARE[n % len(_SPARE)])) for text, n in numbers.items()]
    return Colouring(merged[shades], np.array(palette or [to_rgb(_GREY)]), dict(enumerate(texts)))


def _as_itself(value: Any) -> tuple[str, int]:
    return str(value), zlib.crc32(value.encode()) if isinstance(value, str) else int(value)


def _ramp(values: np.ndarray) -> Colouring:
    """Strays would flatten the scale, so each end's colour also serves the hundredth beyond it."""
    finite = np.isfinite(values)
    known = values[finite].astype(float) if finite.any() else np.zeros(1)
    least, low, high, most = np.quantile(known, [0, 0.01, 0.99, 1])
    low, high = (low, high) if low < high else (least, most)
    shares = ((np.where(finite, values, low) - low) / (high - low or 1)).clip(0, 1)
    shades = np.where(finite, (shares * (_SHADES - 1)).round(), _SHADES).astype(np.uint8)
    palette = np.r_[colormaps["viridis"](np.linspace(0.12, 1, _SHADES))[:, :3], [to_rgb(_GREY)]]
    decimals = max(0, 2 - int(np.floor(np.log10(high - low or 1))))

    def span(*ends: float) -> str:
        return " to ".join(dict.fromkeys(f"{end:.{decimals}f}" for end in ends))

    inner = {n: span(low + (high - low) * n / (_SHADES - 1)) for n in (21, 42)}
    legend = {0: span(least, low), **inner, _SHADES - 1: span(high, most)}
    legend = legend if low < high else {0: span(low)}
    return Colouring(shades, palette, legend | ({} if finite.all() else {_SHADES: "none"}), True)


def _errors(predicted: np.ndarray, truth: np.ndarray, names: Mapping[int, str]) -> Colouring:
    if names:
        codes = {name: tuple(c for c in names if names[c] == name) for name in names.values()}
        classes = Classes(tuple(codes), tuple(codes.values()))
        predicted, truth = classes.numbers(predicted), classes.numbers(truth)
        verdicts = np.where(truth < 0, 2, predicted != truth)
    else:  # A model writes one code for a class that may have several.
        verdicts = np.where(np.isin(truth, predicted), predicted != truth, 3)
    return _categories(verdicts, lambda n: (("right", "wrong", "ignored", NEVER_PREDICTED)[n], 0))


def _patchwork(labels: np.ndarray) -> Colouring:
    palette = np.random.default_rng(0).uniform(0.15, 0.95, (251, 3))
    return Colouring((labels.astype(np.int64) % 251).astype(np.uint8), palette, {})


def _photograph(cloud: PointCloud) -> Colouring:
    channels = np.stack([cloud.fields[name] for name in COLOUR], axis=1)
    levels = (channels / (255 if channels.max(initial=0) <= 255 else 65535) * 5).round().clip(0, 5)
    return Colouring(
        (levels @ [36, 6, 1]).astype(np.uint8), np.indices((6, 6, 6)).reshape(3, -1).T / 5, {}
    )


def colourings(cloud: PointCloud, names: Mapping[int, str] | None = None) -> dict[str, Colouring]:
    """All that `cloud` offers, the most telling first.

    Its labels are the class, and a field `truth` gives the errors. `names` is for the codes of
    both; codes that share a name are one class, and a truth without a name is no error.
    """
    found: dict[str, Colouring | None] = {}
    labels = cloud.label_field()
    fields = {n: v for n, v in cloud.fields.items() if v.ndim == 1 and v.dtype.kind != "O"}

    names, usual = names or {}, LAS_NAMES if cloud.name.lower().endswith((".las", ".laz")) else {}

    def as_class(code: Any) -> tuple[str, int]:
        if code in names:
            return names[code], min(own for own, name in names.items() if name == names[code])
        is_free = code in usual and usual[code] not in names.values()
        return (usual[code], code) if is_free else _as_itself(code)

    def coloured(values: np.ndarray, describe: Any = _as_itself) -> Colouring | None:
        if values.dtype.kind in "iubU" and len(np.unique(values)) <= _MOST_CATEGORIES:
            return _categories(values, describe)
        return None if values.dtype.kind == "U" else _ramp(values)

    classes = {"class": fields.pop(labels or "", None), "truth": fields.pop("truth", None)}
    shown = {title: codes for title, codes in classes.items() if codes is not None}
    found |= {
        title: coloured(codes, as_class)
        for title, codes in shown.items()
        if len(shown) == 2 or codes.any() or names
    }
    if len(shown) == 2:
        found["errors"] = _errors(shown["class"], shown["truth"], names)
    found |= {name: _patchwork(fields.pop(name)) for name in levels_in(fields)}
    if all(name in fields for name in COLOUR) and any(fields[name].any() for name in COLOUR):
        found["colour"] = _photograph(cloud)
    found["height"] = _ramp(upright(cloud).xyz[:, 2])
    varied = (
        name
        for name, values in fields.items()
        if name not in found and (values != values[:1]).any()
    )
    found |= {name: coloured(fields[name]) for name in varied}
    return {title: colouring for title, colouring in found.items() if colouring is not None}


def chosen(offered: dict[str, Colouring], titles: list[str]) -> dict[str, Colouring]:
    aliases = {
        "color": "colour",
        "rgb": "colour",
        "classification": "class",
        "label": "class",
        "z": "height",
    }
    titles = [
        title if title in offered else aliases.get(title.lower(), title.lower()) for title in titles
    ]
    for title in (title for title in titles if title not in offered):
        if title in ("errors", "truth"):
            raise InputError(f"{title} needs the true labels: name their file with --truth")
        raise unknown("colouring", title, offered)
    return {title: offered[title] for title in titles}
