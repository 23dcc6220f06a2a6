"""A LAZ file that is decompressed once, for a job that reads it several times."""

from collections.abc import Iterator, Sequence

import laspy

from pcgraph.io.chunks import Reader
from pcgraph.tiling.spool import Parked, Spool


class _Unpacked(Reader):
    def __init__(self, reader: Reader, spool: Spool) -> None:
        self.path, self.count, self._cloud = reader.path, reader.count, None
        self._spool, self._parked = spool, list[tuple[laspy.LasHeader, Parked]]()

    def records(self, only: Sequence[str] | None) -> Iterator[laspy.LasData]:
        for header, parked in self._parked:
            points = laspy.PackedPointRecord(self._spool.fetch(parked), header.point_format)
            yield laspy.LasData(header, points)
        if not self._parked:
            found = []
            for las in super().records(None):
                found.append((las.header, self._spool.park(las.points.array)))
                yield las
            self._parked = found


def unpacked(reader: Reader, spool: Spool) -> Reader:
    """The same file. What its first whole pass decompresses waits in `spool` for the later ones."""
    is_packed = reader.is_streamed and reader.head().records.header.are_points_compressed
    return _Unpacked(reader, spool) if is_packed else reader
