"""Classifying many files: each with its neighbours' edges, and none twice.

Beside the outputs, `.pcgraph/` holds a receipt for each, which says what it was made from.
"""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pcgraph import __version__
from pcgraph.errors import InputError
from pcgraph.inference.files import Request, classify_file
from pcgraph.io.chunks import Reader
from pcgraph.io.digest import content_key, key_of
from pcgraph.io.output import remove_leftovers, write_text
from pcgraph.tiling import adjoining
from pcgraph.tiling.adjoining import Footprint
from pcgraph.tiling.runners import Runner


def _note(out: Path, ending: str) -> Path:
    return out.parent / ".pcgraph" / (out.name + ending)


def _recalled(path: Path, key: Any) -> dict[str, Any] | None:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return stored if isinstance(stored, dict) and stored.get("key") == key else None


def _locate(source: Path, out: Path, request: Request) -> tuple[str, Footprint | None]:
    """The file's content key and its footprint."""
    content, margin = content_key([source]), request.tiling().margin
    key, note = [content, margin, request.columns], _note(out, ".place.json")
    stored = _recalled(note, key)
    if stored is None:
        place = adjoining.footprint(Reader(source, request.columns), margin) if margin else None
        stored = {"key": key, "place": place}
        write_text(note, json.dumps(stored))
    return content, stored["place"] and Footprint(*stored["place"])


def _save_rim(source: Path, out: Path, request: Request, place: Footprint) -> None:
    adjoining.save_rim(Reader(source, request.columns), place, request.tiling(), _note(out, ".rim"))


def _stamp(key: str, out: Path) -> list[Any]:
    """An output that was deleted or changed since is not done."""
    return [key, out.stat().st_size, out.stat().st_mtime_ns] if out.exists() else []


def _classify(
    source: Path, out: Path, request: Request, place: Footprint | None, rims: list[Path], key: str
) -> dict[str, Any]:
    context = None if place is None else adjoining.context(place, rims, request.tiling().most // 4)
    summary = classify_file(source, out, request, context)
    write_text(_note(out, ".done.json"), json.dumps({"key": _stamp(key, out)} | summary))
    return summary


def classify_files(
    inputs: Sequence[Path], outputs: Sequence[Path], request: Request, runner: Runner
) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
    """Each file's number, with its summary or its error. A summary may say `skipped`."""
    jobs = [
        (source.absolute(), out.absolute(), request)
        for source, out in zip(inputs, outputs, strict=True)
    ]
    contents: dict[int, str] = {}
    places: list[Footprint | None] = [None] * len(jobs)
    for number, outcome in runner.run(_locate, jobs, "Locating files"):
        if isinstance(outcome, InputError):
            stale = (
                f" ({outputs[number]} is from an earlier run)" if outputs[number].exists() else ""
            )
            yield number, InputError(f"{outcome}{stale}")
        else:
            contents[number], places[number] = outcome
    around, rims = adjoining.adjoining(places), [_note(out, ".rim") for _, out, _ in jobs]
    options = dataclasses.asdict(
        dataclasses.replace(request, model=request.model_key(), aggr=(), device="")
    )

    def key(number: int, others: Sequence[int]) -> str:
        return key_of([__version__, options, contents[number], sorted(contents[n] for n in others)])

    waiting = []
    for number in sorted(contents):
        done = _recalled(
            _note(outputs[number], ".done.json"),
            _stamp(key(number, around[number]), outputs[number]),
        )
        if done is None:
            waiting.append(number)
        else:
            yield number, done | {"skipped": True}
    lenders = sorted({other for number in waiting for other in around[number]})
    try:
        lent = runner.run(_save_rim, [(*jobs[n], places[n]) for n in lenders], "Reading edges")
        # A neighbour whose edge is missing is left out of the receipt, for a rerun to notice.
        missing = {lenders[n] for n, outcome in lent if isinstance(outcome, InputError)}
        around = [[other for other in others if other not in missing] for others in around]
        work = [
            (*jobs[n], places[n], [rims[m] for m in around[n]], key(n, around[n])) for n in waiting
        ]
        for position, outcome in runner.run(_classify, work, "Classifying"):
            yield waiting[position], outcome
    finally:
        for rim in filter(Path.exists, rims):
            rim.unlink(missing_ok=True)
    remove_leftovers([*outputs, *rims])
