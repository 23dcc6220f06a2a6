"""Still pictures of a scene from above and in section."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.patches import Patch
from matplotlib.text import Text

from pcgraph.io.output import atomic, printable
from pcgraph.viz.colouring import Colouring
from pcgraph.viz.placing import Placed
from pcgraph.viz.section import Section

ENDINGS = ".png", ".jpg", ".pdf", ".svg"
_MOST_PIXELS = 1400


def save_figure(figure: Figure, path: str | Path) -> None:
    for text in figure.findobj(Text):
        text.set_text(printable(text.get_text()))
    with atomic(path) as partial:
        legends = figure.findobj(Legend)  # Some are left out of the layout, to hang below it.
        shown = [*figure.get_default_bbox_extra_artists(), *legends]
        figure.savefig(partial, dpi=100, bbox_inches="tight", bbox_extra_artists=shown)


def _highest_points(placed: Placed) -> tuple[np.ndarray, tuple[float, float, float, float]]:
    """An image of the highest point in each pixel, or -1, and its left, right, bottom and top."""
    xyz, (low, high) = placed.xyz, placed.bounds[:, :2]
    extent = np.maximum(high - low, (high - low).max() / 100 or 1)
    pixel = max(extent.max() / _MOST_PIXELS, np.sqrt(5 * extent.prod() / max(1, len(xyz))))
    size = (extent / pixel).round().clip(min=1).astype(int)
    rows = np.argsort(xyz[:, 2], kind="stable")
    inside = ((xyz[rows, :2] >= low) & (xyz[rows, :2] <= high)).all(1)
    cells = np.minimum((xyz[rows, :2] - low) / extent * size, size - 1)
    image = np.full(size[::-1], -1)
    image[*cells[inside].astype(int).T[::-1]] = rows[inside]
    right, top = low + extent
    return image, (low[0], right, low[1], top)


def _draw_scale(axes: Axes, left: float, right: float, bottom: float) -> None:
    power = 10 ** np.floor(np.log10((right - left) / 4))
    length = max(step * power for step in (1, 2, 5) if step * power <= (right - left) / 3.99)
    axes.plot([left, left + length], [bottom] * 2, "k", lw=3, solid_capstyle="butt", clip_on=False)
    axes.annotate(f"{length:g} m", (left + length, bottom), (4, -3), textcoords="offset points")


def top_down(
    placed: Placed, panels: Mapping[str, Colouring], section: Section, path: str | Path
) -> None:
    image, (left, right, bottom, top) = _highest_points(placed)
    seen = image >= 0
    # Darken where the surface falls away to the south-east, so that edges show.
    z = np.full(image.shape, np.nan)
    z[seen] = placed.xyz[image[seen], 2]
    fall = np.nan_to_num(np.roll(z, (-1, 1), (0, 1)) - z)
    shade = 0.95 - 0.15 * np.tanh(fall / (np.quantile(np.abs(fall), 0.8) or 1))
    side = 9 if len(panels) == 1 else 5
    tall = side * np.clip((top - bottom) / (right - left), 0.3, 1)
    figure = Figure(figsize=(side * len(panels), tall + 0.3 * side + 0.8), layout="constrained")
    grid = figure.subplots(2, len(panels), squeeze=False, height_ratios=[tall, 0.25 * side])
    for (above, beside), (title, colouring) in zip(grid.T, panels.items(), strict=True):
        picture = np.ones((*image.shape, 3))
        picture[seen] = colouring.palette[colouring.shades[image[seen]]] * shade[seen, None]
        where = {"origin": "lower", "extent": (left, right, bottom, top)}
        above.imshow(picture.clip(0, 1), interpolation="nearest", **where)
        line = np.array([section.start, section.end])
        above.plot(line.real, line.imag, "k--", lw=0.8, scalex=False, scaley=False)
        above.set_ylim(bottom - 0.04 * (right - left), top)
        _draw_scale(above, left, right, bottom - 0.025 * (right - left))
        above.set_title(title, parse_math=False)
        above.set_axis_off()
        section.draw(beside, placed, colouring)
        if colouring.legend:
            handles = [Patch(color=colouring.palette[number]) for number in colouring.legend]
            below = {"loc": "upper center", "bbox_to_anchor": (0.5, -2 / side), "frameon": False}
            legend = beside.legend(handles, colouring.legend.values(), ncols=side // 2, **below)
            legend.set_in_layout(False)
            for text in legend.get_texts():
                text.set_parse_math(False)
    save_figure(figure, path)
