import numpy as np
import pytest
import torch
from matplotlib.image import imread

import pcgraph
from pcgraph import viz
from pcgraph.data import generated
from pcgraph.viz.colouring import colourings
from pcgraph.viz.placing import Placed
from pcgraph.viz.section import Section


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


def test_the_command_writes_a_page(cli, files, tmp_path):
    pytest.importorskip("pydeck")
    status, out, _ = cli("view", *files, "--out", tmp_path / "page.html")
    assert status == 0 and out.endswith("5,000 of 5,000 points\n")
    assert "<title>&lt;i&gt;&amp;.laz</title>" in (tmp_path / "page.html").read_text("utf-8")


def test_a_still_s_section_is_where_it_is_asked_for(cli, files, tmp_path):
    cloud, out = pcgraph.read(files[0]), tmp_path / "still.png"
    (x, y, _), placed = cloud.xyz.min(0), Placed.of(cloud)
    *_, rows, along = Section.of(placed, [x + 5, y, x + 5, y + 20], 2)
    east, north, _ = (cloud.xyz - [x, y, 0]).T
    assert set(rows) == set(np.flatnonzero((np.abs(east - 5) <= 1) & (north <= 20)))
    np.testing.assert_allclose(along, north[rows], atol=1e-4)
    assert cli("view", files[0], "--out", out, "--section", x, y, x + 25, y + 25)[0] == 0
    assert "meets no point" in cli("view", files[0], "--out", out, "--section", -9, -9, -9, -20)[2]


def test_a_class_has_one_colour_and_name_in_every_colouring():
    fields = {"classification": np.array([1, 13, 14, 14]), "truth": np.array([14, 64, 13, 14])}
    for names in (None, {14: "cable", 13: "guard"}):
        found = colourings(pcgraph.PointCloud(np.zeros((4, 3)), fields, name="a.laz"), names)
        predicted, truth = (found[n].palette[found[n].shades] for n in ("class", "truth"))
        np.testing.assert_array_equal(predicted[[1, 2]], truth[[2, 3]])
        assert found["class"].legend[found["class"].shades[0]] == "unclassified"


def test_a_scale_s_legend_has_the_true_ends():
    heights = np.r_[-40, np.linspace(0, 30, 1000), 1300]
    legend = colourings(pcgraph.PointCloud(np.outer(heights, [0, 0, 1])))["height"].legend
    assert [*legend.values()] == ["-40.0 to 0.3", "10.1", "19.9", "29.7 to 1300.0"]


def test_a_still_and_mistakes(cli, files, tmp_path):
    assert cli("view", *files, "--out", tmp_path / "still.png")[0] == 0
    height, width, _ = imread(tmp_path / "still.png").shape
    assert width > 1.8 * height  # Truth, class and errors, side by side.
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
    assert len(viz.figure(cloud, most=300)) == min(count, 300)
    viz.still(cloud, tmp_path / "still.png")
    assert imread(tmp_path / "still.png").ndim == 3


def test_a_points_neighbours_at_each_layer():
    model, data = pcgraph.create_model("dgcnn-light", num_classes=2), generated.shapes(1)[0]
    found = viz.layer_neighbours(model, data, 7)
    nearest = torch.cdist(data.pos[7:8], data.pos)[0].topk(16, largest=False).indices
    assert list(found) == ["layer 1", "layer 2", "layer 3", "layer 4"] and model.training
    assert found["layer 1"].tolist() == nearest.tolist() != found["layer 4"].tolist()
    assert list(viz.neighbours(model, data, 7).colourings) == list(found)
