"""Trains the packaged model by configs/aerial.yaml, or checks that recipe on sites left out of it.

DATA holds ign/, ahn/ and ign_sparse/. Their test folders are never trained on.
"""

import argparse
from pathlib import Path

import yaml

import pcgraph
from pcgraph.data.scene_sources import Listing, Source
from pcgraph.inference import save
from pcgraph.transforms import Classes

RECIPE = Path(__file__).parents[1] / "configs" / "aerial.yaml"
BY_HEIGHT = {"vegetation": {"limits": [0.5, 1.5], "codes": [3, 4, 5]}}

# Water is left unlearned, and so are bridges, which would teach it to doubt flat roofs.
IGN = Classes.parse("other=1,64,65 ground=2 vegetation=3,4,5 building=6")
# AHN's code 1 is trees and cars alike.
AHN = Classes.parse("other=1 ground=2 vegetation=1 building=6")
SCORED = {"ign": "ground=2 vegetation=3,4,5 building=6", "ahn": "other=1,3,4,5 ground=2 building=6"}


def survey_of(file):
    return "ahn" if file.parents[1].name == "ahn" else "ign"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the run's folder")
    parser.add_argument("--leave-out", nargs="+", default=[], help="sites, by how file names start")
    parser.add_argument("--recipe", type=Path, default=RECIPE)
    options = parser.parse_args()
    patterns = "ign/train", "ign/val", "ahn/train", "ahn/val", "ign_sparse"
    files = [file for folder in patterns for file in sorted((options.data / folder).glob("*.laz"))]
    kept = [file for file in files if not file.name.startswith(tuple(options.leave_out))]
    sources = [Source((file,), AHN if survey_of(file) == "ahn" else IGN) for file in kept]
    recipe = yaml.safe_load(options.recipe.read_text())
    predictor = pcgraph.fit(Listing({"train": sources}), out=options.out, resume=True, **recipe)
    predictor.options["by_height"] = BY_HEIGHT
    save(predictor, options.out / "aerial.safetensors")
    for site in options.leave_out:
        own = [file for file in files if file.name.startswith(site)]
        data = Listing({"test": [Source((file,)) for file in own]})
        scores = pcgraph.test(predictor, data, classes=SCORED[survey_of(own[0])])
        each = ", ".join(f"{name} {100 * iou:.1f}" for name, iou in scores["iou"].items())
        print(f"left out {site}: mIoU {100 * scores['miou']:.1f} ({each})")


if __name__ == "__main__":
    main()
