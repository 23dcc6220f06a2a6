"""From a file to its copy with new fields, a tile at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io import PointCloud, write
from pcgraph.io.chunks import Reader, SceneSummary
from pcgraph.io.formats import WRITERS, format_of, write_chunks
from pcgraph.tiling.runners import Runner
from pcgraph.tiling.spool import Parked, Spool, as_records, spool_in
from pcgraph.tiling.stitching import Stitcher, levels_in, without_gaps
from pcgraph.tiling.tiles import Tile, Tiling, fits, single_tile, tiles
from pcgraph.tiling.unpacked import unpacked

Results = dict[str, np.ndarray]
# Gives a result for each point of a tile. Those that are named "superpoint", "superpoint_2" and
# so on are renumbered across tiles.
Work = Callable[[PointCloud, SceneSummary], Results]
# Gives the chunk to write, from one that was read and its results.
Finish = Callable[[PointCloud, Results], PointCloud]
# Sees each tile before the work does, and in this process.
Check = Callable[[PointCloud], object]


class Steps(NamedTuple):
    work: Work
    finish: Finish
    finish_fields: Sequence[str]  # Those that `finish` reads. A chunk may come without the others.
    check: Check = lambda tile: None


class _ByChunk(NamedTuple):
    """A tile's parked records, and where those for each chunk of the file start."""

    parked: Parked
    starts: np.ndarray


class _Places(NamedTuple):
    """What must be kept of a tile while it is being worked on."""

    rows: np.ndarray
    is_own: np.ndarray
    is_seam: np.ndarray


class _Collected:
    """The tiles' results on disk, to be read back in the file's order."""

    def __init__(self, spool: Spool, bounds: np.ndarray, blank: Results) -> None:
        self.spool, self.bounds, self.blank = spool, bounds, blank
        self.own: list[_ByChunk] = []
        self.seams: list[_ByChunk] = []
        self.stitcher = Stitcher(levels_in(blank))

    def _park(self, rows: np.ndarray, results: Results) -> _ByChunk:
        parked = self.spool.park(as_records({"row": rows, **results}))
        return _ByChunk(parked, rows.searchsorted(self.bounds))

    def add(self, tile: _Places, results: Results) -> None:
        if "superpoint" in results:
            numbers = self.stitcher.numbered(levels_in(results), tile.is_own)
            seam = tile.is_seam & ([*numbers.values()][-1] >= 0)
            self.seams.append(self._park(tile.rows[seam], {n: v[seam] for n, v in numbers.items()}))
            results = results | numbers
        self.own.append(
            self._park(tile.rows[tile.is_own], {n: v[tile.is_own] for n, v in results.items()})
        )

    def _records(
        self, among: list[_ByChunk], chunk: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for parked, starts in among:
            if starts[chunk] < starts[chunk + 1]:
                records = self.spool.fetch(parked.part(*starts[chunk : chunk + 2].tolist()))
                yield records["row"] - self.bounds[chunk], records

    def of_chunk(self, chunk: int) -> Results:
        size = self.bounds[chunk + 1] - self.bounds[chunk]
        results = {name: np.repeat(value, size) for name, value in self.blank.items()}
        for places, records in self._records(self.own, chunk):
            for name, values in results.items():
                values[places] = records[name]
        return results

    def stitched(self) -> Results:
        """For each level, each superpoint's final number, and last -1."""
        for chunk in range(len(self.bounds) - 1):
            owners = levels_in(self.of_chunk(chunk))
            for places, records in self._records(self.seams, chunk):
                self.stitcher.compare(records, {n: own[places] for n, own in owners.items()})
        return self.stitcher.final()


def _in_tiles(
    reader: Reader,
    tiling: Tiling,
    steps: Steps,
    context: PointCloud | None,
    runner: Runner,
    folder: Path,
) -> Iterator[PointCloud]:
    """The chunks to write. The tiles wait in `folder`."""
    work, finish, finish_fields, check = steps
    nowhere = tiling.counted(reader.head().take(np.zeros(1, int)))
    nowhere.xyz[:] = np.nan
    with spool_in(folder) as spool:
        collected = _Collected(spool, reader.bounds, work(nowhere, SceneSummary.of(nowhere)))
        reader, waiting = unpacked(reader, spool), deque[_Places]()

        def job(tile: Tile) -> tuple[PointCloud, SceneSummary]:
            check(tile.cloud)
            wanted = tile.is_wanted
            waiting.append(_Places(tile.rows, tile.is_own, wanted & ~tile.is_own))
            return tile.cloud, tile.whole._replace(wanted=wanted)

        jobs = map(job, tiles(reader, tiling, spool, context))
        for results in runner.in_order(reader.path, work, jobs, tiling.most // tiling.tile_points):
            collected.add(waiting.popleft(), results)
        final = collected.stitched() if collected.seams else {}
        only = finish_fields if reader.is_streamed else None
        for number, chunk in enumerate(reader.chunks(only, "Writing")):
            results = collected.of_chunk(number)
            yield finish(chunk, results | {n: own[results[n]] for n, own in final.items()})


def _at_once(
    cloud: PointCloud, tiling: Tiling, steps: Steps, context: PointCloud | None
) -> PointCloud:
    tile = single_tile(tiling.counted(cloud), context)
    steps.check(tile.cloud)
    found = steps.work(tile.cloud, tile.whole._replace(wanted=tile.is_wanted if context else None))
    if context:
        found |= {n: without_gaps(own[: len(cloud)]) for n, own in levels_in(found).items()}
    return steps.finish(cloud, {name: values[: len(cloud)] for name, values in found.items()})


def rewrite(
    reader: Reader,
    out: Path,
    tiling: Tiling,
    steps: Steps,
    runner: Runner,
    context: PointCloud | None = None,
) -> None:
    """Write `out`, whole or not at all. `context` is points of files that adjoin this one."""
    if fits(reader, tiling, context):
        write(out, _at_once(reader.whole(), tiling, steps, context))
        return
    chunks = _in_tiles(reader, tiling, steps, context, runner, out.parent)
    if not reader.is_streamed:
        write(out, *chunks)
    elif format_of(out, WRITERS) == "las":
        write_chunks(out, chunks)
    else:
        raise InputError(f"{out}: a scene larger than --memory can be written only as LAS or LAZ")
