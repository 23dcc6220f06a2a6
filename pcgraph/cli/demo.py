"""`pcgraph demo`"""

import tempfile
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pcgraph.cli import predict
from pcgraph.cli.parser import parse, parser_for
from pcgraph.errors import InputError
from pcgraph.io import PointCloud, write
from pcgraph.io.progress import say


def _label(file: Path, folder: Path, model: str) -> int:
    ending = file.suffix if file.suffix.lower() in (".las", ".laz") else ".ply"
    out, picture = (
        folder / f"{file.stem}_classified{ending}",
        folder / f"{file.stem}_classified.png",
    )
    status = predict.main(
        [str(file), "--model", model, "--out", str(out), "--picture", str(picture)]
    )
    print(f"{picture}: the result from above")
    return status


def _train_and_label(folder: Path) -> int:
    from pcgraph.data.generated import TOWN_CLASSES, town
    from pcgraph.metrics import describe
    from pcgraph.training import fit, test

    say("Generating towns, and training a superpoint graph on one")
    for seed, (split, side) in enumerate([("train", 125), ("val", 50), ("test", 100)]):
        write(folder / "towns" / split / "town.laz", town(seed, side))
    with tempfile.TemporaryDirectory() as cache:
        options: dict[str, Any] = {
            "classes": TOWN_CLASSES,
            "epochs": 10,
            "points": 2048,
            "cache": cache,
        }
        model = fit(folder / "towns", "spg", out=folder / "run", **options)
        scores = test(model, folder / "towns", cache=cache)
    print(f"On a generated town that it has not seen:\n{describe(scores)}")
    write(folder / "town.laz", PointCloud(town(2, 100).xyz))
    return _label(folder / "town.laz", folder, str(folder / "run"))


def main(arguments: Sequence[str]) -> int:
    parser = parser_for("demo")
    parser.add_argument("file", type=str, nargs="?", help="label this file with aerial instead")
    parser.add_argument("--out", type=str, help="a new folder; by default runs/demo")
    options = parse(parser, arguments)
    unused = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in count(1))
    folder = Path(options.get("out") or next(path for path in unused if not path.exists()))
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: it is not empty; choose another --out")
    return (
        _label(Path(options["file"]), folder, "aerial")
        if "file" in options
        else _train_and_label(folder)
    )
