"""Classifying many files: each with its neighbours' edges, and none twice."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pcgraph import __version__
from pcgraph.errors import InputError
from pcgraph.inference.files import Request, classify_file
from pcgraph.io import PointCloud
from pcgraph.io.chunks import Reader
from pcgraph.io.digest import content_key, key_of
from pcgraph.io.output import remove_leftovers, write_text
from pcgraph.io.receipts import note, read_note, recording, replaceable
from pcgraph.tiling import adjoining
from pcgraph.tiling.adjoining import Footprint
from pcgraph.tiling.runners import Runner

_LARGEST_SHARE = 1.5  # What one task may be, in even shares of the work.


def _locate(source: Path, out: Path, request: Request) -> tuple[str, Footprint | None, int]:
    """The file's content key; and its footprint and points, if the model works in tiles."""
    content, tiling = content_key([source]), request.tiling()
    key = [__version__, content, tiling.margin, repr(tiling.counted), request.columns]
    stored = read_note(file := note(out, ".place.json"))
    if stored.get("key") != key:
        stored = {"key": key, "place": None, "points": 0}
        if tiling.margin:
            reader = Reader(source, request.columns)
            stored |= {"place": adjoining.footprint(reader, tiling), "points": reader.count}
        write_text(file, json.dumps(stored))
    return content, stored["place"] and Footprint(*stored["place"]), stored["points"]


def _too_large(points: dict[int, int], most: int, workers: int) -> list[int]:
    """The files for which the other workers would wait long, if each were one task."""
    found, left = [], sum(points.values())
    for number in sorted(points, key=points.__getitem__, reverse=True):
        if points[number] <= most or points[number] * workers <= _LARGEST_SHARE * left:
            break
        found.append(number)
        left -= points[number]
    return found


def _save_rim(source: Path, out: Path, request: Request, place: Footprint) -> None:
    adjoining.save_rim(Reader(source, request.columns), place, request.tiling(), note(out, ".rim"))


def classify_recorded(
    source: Path,
    out: Path,
    request: Request,
    overwrite: bool,
    context: PointCloud | None = None,
    key: str | None = None,
    runner: Runner | None = None,
) -> dict[str, Any]:
    """`classify_file`, with its summary as the receipt. `key` says what `out` is made from."""
    with recording([out], overwrite) as summary:
        summary |= classify_file(source, out, request, context, runner) | {"key": key}
    return summary


def _classify(
    source: Path,
    out: Path,
    request: Request,
    overwrite: bool,
    place: Footprint | None,
    rims: list[Path],
    key: str,
    runner: Runner | None = None,
) -> dict[str, Any]:
    context = None if place is None else adjoining.context(place, rims, request.tiling().most // 4)
    return classify_recorded(source, out, request, overwrite, context, key, runner)


def classify_files(
    inputs: Sequence[Path],
    outputs: Sequence[Path],
    request: Request,
    runner: Runner,
    overwrite: bool = False,
) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
    """Each file's number, with its summary or its error. A summary may say `skipped`.

    An output that is not pcgraph's own is kept, as an error. The caller locks the folder.
    """
    jobs = [
        (source.absolute(), out.absolute(), request)
        for source, out in zip(inputs, outputs, strict=True)
    ]
    contents, points = dict[int, str](), dict[int, int]()
    places: list[Footprint | None] = [None] * len(jobs)
    for number, outcome in runner.run(_locate, jobs, "Locating files"):
        if isinstance(outcome, InputError):
            stale = (
                f" ({outputs[number]} is from an earlier run)" if outputs[number].exists() else ""
            )
            yield number, InputError(f"{outcome}{stale}")
        else:
            contents[number], places[number], points[number] = outcome
    around, rims = adjoining.adjoining(places), [note(out, ".rim") for _, out, _ in jobs]
    options = dataclasses.asdict(
        dataclasses.replace(request, model=request.model_key(), code=(), device="")
    )

    def key(number: int, others: Sequence[int]) -> str:
        return key_of([__version__, options, contents[number], sorted(contents[n] for n in others)])

    located = sorted(contents)
    checks = [(outputs[number].absolute(), overwrite) for number in located]
    waiting = []
    for position, found in runner.run(replaceable, checks, "Checking outputs"):
        number = located[position]
        if isinstance(found, InputError):
            yield number, found
        elif found.get("key") == key(number, around[number]):
            yield number, found | {"skipped": True}
        else:
            waiting.append(number)
    waiting.sort()
    lenders = sorted({other for number in waiting for other in around[number]})
    try:
        lent = runner.run(_save_rim, [(*jobs[n], places[n]) for n in lenders], "Reading edges")
        # A neighbour whose edge is missing is left out of the receipt, for a rerun to notice.
        missing = {lenders[n] for n, outcome in lent if isinstance(outcome, InputError)}
        around = [[other for other in others if other not in missing] for others in around]
        work = {
            n: (*jobs[n], overwrite, places[n], [rims[m] for m in around[n]], key(n, around[n]))
            for n in waiting
        }
        for number in _too_large(
            {n: points[n] for n in work}, request.tiling().most, runner.slots()
        ):
            ((_, outcome),) = Runner().run(_classify, [(*work.pop(number), runner)], "")
            yield number, outcome
        numbers = list(work)
        for position, outcome in runner.run(_classify, list(work.values()), "Classifying"):
            yield numbers[position], outcome
    finally:
        for rim in filter(Path.exists, rims):
            rim.unlink(missing_ok=True)
    remove_leftovers(rims)
