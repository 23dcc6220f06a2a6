"""Time and memory of `pcgraph predict` on large files made by repeating a real tile, and how
closely its tiles agree with a whole-scene prediction."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
from harness import describe_machine, real_scene, row, table

import pcgraph
from pcgraph.io.chunks import Reader
from pcgraph.tiling.spool import spool_in
from pcgraph.tiling.tiles import Tiling, points_within, tiles
from pcgraph.transforms import Classes

CLASSES = Classes.parse("ground=2 vegetation=3,4,5 building=6")


def repeated(path, millions):
    """Copies side by side, mirrored so that the terrain runs on across their edges."""
    las = laspy.read(real_scene())
    count, (x, y) = round(millions * 1e6 / len(las)), (las[name] - las[name].min() for name in "XY")
    across, low = int(np.ceil(count**0.5)), (las.X.min(), las.Y.min())
    with laspy.open(path, "w", header=las.header) as writer:
        for number in range(count):
            for name, start, own, step in zip(
                "XY", low, (x, y), divmod(number, across), strict=True
            ):
                las[name] = start + step * (own.max() + 1) + (own.max() - own if step % 2 else own)
            writer.write_points(las.points)
    return count * len(las)


def predict(source, out, *options):
    """Its time, and its peak resident memory in bytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "pcgraph", "predict", source, "--out", out, *options]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def ground_by_pdal(source, out):
    """The time of PDAL's ground filter, if PDAL is on the path."""
    if shutil.which("pdal") is None:
        return "not installed"
    start = time.perf_counter()
    subprocess.run(["pdal", "translate", source, out, "smrf"], check=True)
    return f"{time.perf_counter() - start:.1f} s"


def agreement(source, folder):
    predict(source, folder / "tiled.laz")
    predict(source, folder / "whole.laz", "--memory", "16GB")
    truth, tiled, whole = (
        pcgraph.read(p).labels() for p in (source, folder / "tiled.laz", folder / "whole.laz")
    )
    near = np.zeros(len(truth), bool)
    with spool_in(folder) as spool:
        for tile in tiles(Reader(source), Tiling(points_within("2GB"), 64 * 0.3), spool):
            near[tile.rows[tile.is_own & ~tile.box.holds(tile.cloud.xyz, -3)]] = True
    table("points", "count", "same code", "accuracy, tiled", "accuracy, whole")
    truth = CLASSES.numbers(truth)
    for name, rows in (("all", np.ones_like(near)), ("within 3 m of a border", near)):
        accuracies = [
            (CLASSES.numbers(found) == truth)[rows & (truth >= 0)].mean()
            for found in (tiled, whole)
        ]
        row(
            name,
            f"{rows.sum():,}",
            *(f"{share:.2%}" for share in ((tiled == whole)[rows].mean(), *accuracies)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "millions", nargs="*", type=float, default=[0.5, 6, 50, 0], help="0 measures the agreement"
    )
    parser.add_argument("--memory", default="2GB")
    options = parser.parse_args()
    sizes = options.millions
    describe_machine()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table("points", "time", "for each point", "peak memory", "PDAL, ground alone")
        for millions in filter(None, sizes):
            count = repeated(folder / "large.laz", millions)
            seconds, peak = predict(
                folder / "large.laz", folder / "out.laz", "--memory", options.memory
            )
            row(
                f"{count:,}",
                f"{seconds:.1f} s",
                f"{1e6 * seconds / count:.2f} µs",
                f"{peak / 1e9:.2f} GB",
                ground_by_pdal(folder / "large.laz", folder / "pdal.laz") if millions < 20 else "",
            )
        if 0 in sizes:
            repeated(folder / "large.laz", 3.2)
            agreement(folder / "large.laz", folder)


if __name__ == "__main__":
    main()
