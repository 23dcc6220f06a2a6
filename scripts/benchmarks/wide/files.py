"""Each format, beside its library with no checks and the same float64 coordinates."""

import tempfile
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pandas
import plyfile
import pye57
import pypcd4
import trimesh

import pcgraph
from pcgraph.data.generated import town
from pcgraph.io.output import atomic

SIZES = 5_000, 1_000_000


def _las(path):
    stored = laspy.read(path)
    return stored, stored.xyz


def _ply(path):
    stored = plyfile.PlyData.read(path, mmap=False)
    return stored, np.column_stack([stored["vertex"][axis] for axis in "xyz"])


def _pcd(path):
    stored = pypcd4.PointCloud.from_path(path)
    return stored, stored.numpy(("x", "y", "z"))


def _csv(path):
    table = pandas.read_csv(path)
    return table, table.to_numpy()


# Each library's reader, and its writer of what that gives first.
LIBRARIES = {
    "las": ("laspy", _las, laspy.LasData.write),
    "laz": ("laspy", _las, laspy.LasData.write),
    "ply": ("plyfile", _ply, plyfile.PlyData.write),
    "pcd": ("pypcd4", _pcd, pypcd4.PointCloud.save),
    "csv": ("pandas", _csv, partial(pandas.DataFrame.to_csv, index=False)),
}


def _flushed(write, stored, path):
    """Whole or not at all, as pcgraph writes. Waiting for the disk is half of the time."""
    with atomic(path) as hidden:
        write(stored, hidden)


def cases(size):
    cloud = town(side=25, density=size / 625)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for ending, (library, read, write) in LIBRARIES.items():
            pcgraph.write(path := folder / f"in.{ending}", cloud)
            yield f"read {ending}", partial(pcgraph.read, path), {library: partial(read, path)}
            out, own = folder / f"out.{ending}", pcgraph.read(path)
            yield (
                f"write {ending}",
                partial(pcgraph.write, out, own),
                {library: partial(_flushed, write, read(path)[0], out)},
            )
        np.save(path := folder / "in.npy", cloud.xyz)
        yield "read npy", partial(pcgraph.read, path), {"NumPy": partial(np.load, path)}
        with pye57.E57(str(path := folder / "in.e57"), "w") as file:
            file.write_scan_raw(
                dict(zip(("cartesianX", "cartesianY", "cartesianZ"), cloud.xyz.T, strict=True))
            )
        peers = {"pye57": lambda: pye57.E57(str(path)).read_scan(0, ignore_missing_fields=True)}
        yield "read e57", partial(pcgraph.read, path), peers
        mesh = trimesh.Trimesh(
            cloud.xyz % 25, np.arange(size // 3 * 3).reshape(-1, 3), process=False
        )
        for ending in ("off", "obj", "stl"):
            mesh.export(path := folder / f"in.{ending}")
            yield (
                f"read {ending}",
                partial(pcgraph.read, path),
                {"trimesh": partial(trimesh.load, path, process=False)},
            )
