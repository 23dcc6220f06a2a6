import io
import re
import threading

import laspy
import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import pcgraph
from pcgraph import InputError, PointCloud
from pcgraph.data.generated import town
from pcgraph.inference.predictor import Predictor
from pcgraph.io.chunks import Reader
from pcgraph.tiling.layout import Layout
from pcgraph.tiling.spool import spool_in
from pcgraph.tiling.tiles import Tiling, bytes_in, tiles
from pcgraph.transforms import Crops
from tests.superpoints.nesting import FIELDS, assert_nested

MOST = 45_000


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Its points come in no order, and one of them is at the origin, far away."""
    cloud, path = town(4, 150, 5), tmp_path_factory.mktemp("large") / "scene.laz"
    cloud.xyz[1234] = 0
    pcgraph.write(path, cloud.with_fields(gps_time=np.arange(len(cloud)) / 8))
    return path


@pytest.fixture
def little_memory(monkeypatch):
    def apply():
        monkeypatch.setattr("pcgraph.io.chunks.CHUNK_POINTS", 25_000)
        monkeypatch.setattr("pcgraph.tiling.tiles._BYTES_PER_POINT", 1_200_000_000 // MOST)

    return apply


def test_each_point_is_one_tiles_own_and_has_its_margin(scene, little_memory, tmp_path):
    little_memory()
    xyz, owned = pcgraph.read(scene).xyz, []
    with spool_in(tmp_path) as spool:
        for tile in tiles(Reader(scene), Tiling(MOST, 10.0, ["gps_time"]), spool):
            assert len(tile.cloud) <= MOST
            assert np.array_equal(tile.rows, np.flatnonzero(tile.box.holds(xyz, 10)))
            assert np.array_equal(tile.cloud.fields["gps_time"] * 8, tile.rows)
            owned.append(tile.rows[tile.is_own])
        assert not list(tmp_path.iterdir())
    assert len(owned) > 2 and np.array_equal(np.sort(np.concatenate(owned)), np.arange(len(xyz)))


def test_a_dense_scan_has_its_margin_thinned_and_one_spot_is_refused():
    xy = np.random.default_rng(0).random((10_000, 2))
    assert all(0 < leaf.margin_share < 0.5 for leaf in Layout(xy, 1, np.full(2, 20), 1_000).leaves)
    with pytest.raises(InputError, match="one spot"):
        Layout(0 * xy, 1, np.ones(2), 1_000)


def test_tiles_give_what_the_whole_scene_does(cli, scene, little_memory, tmp_path):
    assert cli("predict", scene, "--out", tmp_path / "whole.laz")[0] == 0
    little_memory()
    assert cli("predict", scene, "--out", tmp_path / "tiled.laz", "--confidence")[0] == 0
    source, whole, tiled = map(laspy.read, (scene, tmp_path / "whole.laz", tmp_path / "tiled.laz"))
    assert (
        whole.classification == tiled.classification
    ).mean() > 0.99 and tiled.confidence.min() > 0
    assert np.array_equal(tiled.gps_time, source.gps_time) and np.array_equal(tiled.xyz, source.xyz)
    assert "only as LAS or LAZ" in cli("predict", scene, "--out", tmp_path / "tiled.ply")[2]


def test_two_tiles_at_once_give_the_bytes_of_one_at_a_time(
    cli, scene, little_memory, threads, tmp_path, monkeypatch
):
    little_memory()
    monkeypatch.setattr("pcgraph.tiling.tiles._LARGE_TILE", MOST // 2)
    workers, fields = set(), Predictor.fields
    monkeypatch.setattr(
        Predictor, "fields", lambda *a, **k: workers.add(threading.get_ident()) or fields(*a, **k)
    )
    for count in (1, 2):
        threads(count)
        options = "--memory", "3GB", "--superpoints", "--height"
        assert cli("predict", scene, "--out", tmp_path / f"{count}.laz", *options)[0] == 0
    assert len(workers) == 3
    assert (tmp_path / "1.laz").read_bytes() == (tmp_path / "2.laz").read_bytes()


def test_a_streamed_copy_keeps_every_field_and_is_decompressed_once(
    cli, scene, little_memory, tmp_path, monkeypatch
):
    cloud, random = pcgraph.read(scene), np.random.default_rng(0)
    codes = random.choice(np.uint8([1, 7, 9]), len(cloud), p=[0.98, 0.01, 0.01])
    extra = {"range": random.random(len(cloud)), "user_data": codes + 1, "classification": codes}
    pcgraph.write(source := tmp_path / "in.laz", cloud.with_fields(**extra))
    little_memory()
    parts, read = [], laspy.LasReader.read_points
    monkeypatch.setattr(
        laspy.LasReader, "read_points", lambda *a: parts.append(read(*a)) or parts[-1]
    )
    assert cli("predict", source, "--out", tmp_path / "out.laz")[0] == 0
    assert len(cloud) <= sum(map(len, parts)) < 1.1 * len(cloud)
    before, after = laspy.read(source), laspy.read(tmp_path / "out.laz")
    assert np.array_equal(after.classification[codes > 1], codes[codes > 1])
    after.classification = codes
    assert after.points.array.tobytes() == before.points.array.tobytes()


def test_a_full_disk_is_not_blamed_on_the_input(cli, scene, little_memory, tmp_path, monkeypatch):
    little_memory()
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: io.FileIO("/dev/full", "r+"))
    status, _, error = cli("predict", scene, "--out", tmp_path / "out.laz")
    assert status == 2 and f"{tmp_path}: cannot keep working files there: No space" in error


def test_the_network_sees_only_a_rim_of_the_margin():
    xy = np.stack(np.meshgrid(range(200), range(200)), -1).reshape(-1, 2)
    wanted = np.flatnonzero((xy[:, 0] < 100) & (xy[:, 1] >= 80))
    scene = Data(pos=torch.tensor(np.c_[xy, 0 * xy[:, 0]]).float(), wanted=wanted)
    ((rows, is_core),) = Crops(1600, predicts_whole=True).cover(scene)
    assert np.array_equal(rows[is_core], wanted)
    assert np.array_equal(rows, np.flatnonzero((xy[:, 0] < 109) & (xy[:, 1] >= 71)))
    pieces = [rows[is_core] for rows, is_core in Crops(4000).cover(scene)]
    assert np.array_equal(np.sort(np.concatenate(pieces)), wanted)


def test_another_format_is_worked_on_in_tiles_too(cli, scene, little_memory, tmp_path):
    xyz = pcgraph.read(scene).xyz
    xyz[7] = np.nan
    pcgraph.write(tmp_path / "in.ply", PointCloud(xyz))
    little_memory()
    assert (
        cli("predict", tmp_path / "in.ply", "--out", tmp_path / "out.ply", "--superpoints")[0] == 0
    )
    out = pcgraph.read(tmp_path / "out.ply")
    assert (
        np.flatnonzero(out.labels() == 0).tolist()
        == np.flatnonzero(out.labels("superpoint") < 0).tolist()
        == [7]
    )


def test_superpoints_run_on_across_borders(cli, little_memory, tmp_path):
    random = np.random.default_rng(0)
    xy = random.random((100_000, 2)) * 150
    pcgraph.write(tmp_path / "flat.laz", PointCloud(np.c_[xy, np.zeros(len(xy))]))
    little_memory()
    status, out, _ = cli(
        "partition", tmp_path / "flat.laz", "--out", tmp_path / "out.laz", "--regularization", 5
    )
    assert status == 0 and "100,000 points, 1 superpoints" in out


def test_levels_stay_nested_across_borders(cli, scene, little_memory, tmp_path):
    little_memory()
    assert cli("partition", scene, "--out", tmp_path / "out.laz")[0] == 0
    assert_nested(map(pcgraph.read(tmp_path / "out.laz").fields.get, FIELDS))


def test_info_streams(cli, scene, little_memory):
    whole = cli("info", scene)[1]
    little_memory()
    streamed = cli("info", scene)[1]
    assert re.sub(r"spacing +0\.4\d", "", streamed) == re.sub(r"spacing +0\.4\d", "", whole)


def test_sizes():
    assert [bytes_in(text) for text in ("2GB", "1500 mb", "1,5", "4GiB")] == [
        2e9,
        1.5e9,
        1.5e9,
        2**32,
    ]
    for text in ("lots", "200MB"):
        with pytest.raises(InputError, match="memory must be"):
            bytes_in(text)
