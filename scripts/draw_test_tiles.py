"""Draws truth, prediction and errors from above for each file in DATA/test, in one picture."""

import argparse
import tempfile
from pathlib import Path

from PIL import Image

import pcgraph
from pcgraph.io.formats import point_files

WIDTH = 1200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    model, rows = pcgraph.load(options.run), []
    for file in point_files(options.data / "test"):
        cloud = pcgraph.read(file)
        cloud = cloud.with_fields(truth=cloud.labels(), classification=model.predict(cloud))
        with tempfile.TemporaryDirectory() as folder:
            pcgraph.viz.still(cloud, Path(folder, "row.png"), names=model.classes.by_code())
            row = Image.open(Path(folder, "row.png")).convert("RGB")
        rows.append(row.resize((WIDTH, row.height * WIDTH // row.width), Image.Resampling.BOX))
    sheet = Image.new("RGB", (WIDTH, sum(row.height for row in rows)))
    for number, row in enumerate(rows):
        sheet.paste(row, (0, sum(above.height for above in rows[:number])))
    sheet.quantize(128).save(options.out, optimize=True)


if __name__ == "__main__":
    main()
