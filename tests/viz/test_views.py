import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import pcgraph
from pcgraph import viz
from pcgraph.data import generated
from pcgraph.viz.colouring import colourings

pytest.importorskip("plotly")

MARKUP = "<b>tree&amp;$x$"
# Chooses "errors" in the menu as a click would, and reports what the page then shows.
PROBE = """<script>setTimeout(async () => {
  const plot = document.getElementById("cloud");
  const texts = query => [...plot.querySelectorAll(query)].map(node => node.textContent);
  const seen = {title: texts(".gtitle"), before: texts(".colorbar text")};
  seen.legend = texts(".legendtext");
  const click = node => node.dispatchEvent(new MouseEvent("click", {bubbles: true}));
  const pause = () => new Promise(done => setTimeout(done, 1000));
  click(plot.querySelector(".updatemenu-header")); await pause();
  seen.menu = texts(".updatemenu-dropdown-button text");
  click(plot.querySelectorAll(".updatemenu-dropdown-button")[seen.menu.indexOf("errors")]);
  await pause();
  seen.after = texts(".colorbar text");
  seen.shades = [...new Set(plot._fullData[0].marker.color)].length;
  seen.tools = [...plot.querySelectorAll('.modebar-btn')].map(b => b.dataset.title).join();
  seen.requests = performance.getEntriesByType("resource").length;
  document.body.setAttribute("data-seen", JSON.stringify(seen));
}, 500)</script></body>"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, truth = tmp_path_factory.mktemp("view"), generated.town(0, 25)
    guess = np.where(np.arange(len(truth)) % 10, truth.labels(), 6)
    extra = {
        "confidence": np.linspace(0, 1, len(truth)),
        "superpoint": (truth.xyz[:, 0] % 25 // 5).astype(int),
    }
    pcgraph.write(folder / "truth.laz", truth)
    pcgraph.write(folder / "<i>&.laz", truth.with_fields(classification=guess, **extra))
    return folder / "<i>&.laz", "--truth", folder / "truth.laz"


def test_the_page_in_a_browser(cli, files, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    page, classes = (
        tmp_path / "page.html",
        ["ground=2", f"{MARKUP}=5", "<\\/script>=6".replace("\\", "")],
    )
    assert cli("view", *files, "--out", page, "--classes", *classes)[0] == 0
    page.write_text(PROBE.join(page.read_text().rsplit("</body>", 1)))
    flags = [
        "--headless",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [
        "--disable-quic",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += [
        "--use-angle=swiftshader",
        "--enable-unsafe-swiftshader",
        "--virtual-time-budget=8000",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags,
        f"--screenshot={tmp_path}/shot.png",
        "--window-size=900,700",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=200).stdout
    seen = json.loads(html.unescape(re.search(r'<body data-seen="([^"]*)"', dom)[1]))
    assert seen["title"] == ["<i>&.laz (5,000 points shown)"] and seen["requests"] == 0
    assert {MARKUP, "</script>", "ground"} <= set(seen["before"]) and seen["legend"] == [
        "superpoint graph"
    ]
    assert {"class", "truth", "errors", "confidence", "superpoint", "height"} <= set(seen["menu"])
    assert "Orbital rotation" in seen["tools"] and "share" not in seen["tools"].lower()
    assert (seen["after"], seen["shades"]) == (["ignored", "right", "wrong"], 3)
    middle = imread(tmp_path / "shot.png")[200:550, 250:650]
    assert (
        (middle[..., 0] > 0.7) & (middle[..., 1] < 0.3)
    ).sum() > 50  # The errors are drawn, in red.


def test_a_still_and_mistakes(cli, files, tmp_path):
    assert cli("view", *files, "--out", tmp_path / "still.png")[0] == 0
    height, width, _ = imread(tmp_path / "still.png").shape
    assert width > 2 * height  # Truth, class and errors, side by side.
    assert (
        "Did you mean 'confidence'"
        in cli("view", files[0], "--out", tmp_path / "a.png", "--colour", "confdence")[2]
    )
    pcgraph.write(tmp_path / "other.laz", generated.town(1, 25))
    assert (
        "not those of"
        in cli("view", *files[:2], tmp_path / "other.laz", "--out", tmp_path / "a.png")[2]
    )


def test_errors_count_codes_of_one_class_as_equal():
    fields = {"classification": np.array([3, 3, 2, 2]), "truth": np.array([5, 2, 2, 9])}
    errors = colourings(
        pcgraph.PointCloud(np.zeros((4, 3)), fields), {2: "ground", 3: "tree", 5: "tree"}
    )["errors"]
    assert [errors.legend[shade] for shade in errors.shades] == [
        "right",
        "wrong",
        "right",
        "ignored",
    ]


@pytest.mark.parametrize("count", [0, 1, 5_000])
def test_large_clouds_are_thinned_and_tiny_ones_work(count, tmp_path):
    cloud = generated.town(0, 25).take(np.arange(count))
    assert len(viz.figure(cloud, most=300).data[0].x) == min(count, 300)
    viz.still(cloud, tmp_path / "still.png")
    assert imread(tmp_path / "still.png").ndim == 3


def test_a_points_neighbours_at_each_layer():
    model, data = pcgraph.create_model("dgcnn-light", num_classes=2), generated.shapes(1)[0]
    found = viz.layer_neighbours(model, data, 7)
    nearest = torch.cdist(data.pos[7:8], data.pos)[0].topk(16, largest=False).indices
    assert list(found) == ["layer 1", "layer 2", "layer 3", "layer 4"] and model.training
    assert found["layer 1"].tolist() == nearest.tolist() != found["layer 4"].tolist()
    assert [b.label for b in viz.neighbours(model, data, 7).layout.updatemenus[0].buttons] == list(
        found
    )
