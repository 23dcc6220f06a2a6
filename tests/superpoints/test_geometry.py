import numpy as np
import pytest

from pcgraph.io.spacing import spacing
from pcgraph.superpoints import default_voxel, heights, prune

RANDOM = np.random.default_rng(0)


def test_pruning_averages_each_voxel():
    xyz = (RANDOM.random((5_000, 3)) * 4 + 5e6).round(2)
    voxels = prune(xyz, 0.5)
    cells = np.floor((xyz - voxels.origin) / 0.5 + 1e-6)
    assert (
        len(voxels.pos)
        == len(np.unique(cells, axis=0))
        == len(np.unique(np.c_[cells, voxels.owner], axis=0))
    )
    np.testing.assert_allclose(voxels.pos, voxels.mean(xyz - voxels.origin), atol=1e-3)


def test_pruning_ignores_order_and_offset_and_survives_outliers():
    xyz, order = (RANDOM.random((5_000, 3)) * 9).round(2), RANDOM.permutation(5_000)
    voxels, moved = prune(xyz, 0.25), prune(xyz[order] + [654_321.09, 7e6, -40], 0.25)
    assert np.array_equal(voxels.pos, moved.pos) and np.array_equal(
        voxels.owner[order], moved.owner
    )
    wild = prune(np.r_[xyz, [[1e300] * 3, [-6e6] * 3]], 0.25)
    assert len(wild.pos) == len(voxels.pos) + 2 and np.isfinite(wild.pos).all()


@pytest.mark.parametrize("step", [0.005, 0.3])
def test_spacing_is_that_of_a_surface_whatever_its_duplicates(step):
    xyz = np.c_[RANDOM.random((10_000, 2)) * 100 * step, np.zeros(10_000)]
    assert spacing(np.r_[xyz, xyz]) == pytest.approx(step, rel=0.1)
    assert default_voxel(xyz) == pytest.approx(step, rel=0.1)


def _hills(xy):
    return 12 * np.sin(xy[:, 0] / 30) + 6 * np.cos(xy[:, 1] / 25)


@pytest.mark.parametrize("terrain", [_hills, lambda xy: 0.9 * xy[:, 0]], ids=["hills", "steep"])
def test_height_on_slopes_with_trees_and_points_below_the_ground(terrain):
    xy = RANDOM.random((120_000, 2)) * 150
    under_tree = (np.linalg.norm(xy % 25 - 12, axis=1) < 5) & (RANDOM.random(len(xy)) < 0.9)
    truth = np.where(under_tree, RANDOM.uniform(4, 12, len(xy)), 0)
    truth[:200] = -RANDOM.uniform(2, 60, 200)
    error = np.abs(heights(np.c_[xy, terrain(xy) + truth]).above_ground - truth)
    assert np.quantile(error, 0.99) < 0.4


@pytest.mark.parametrize("corner", [(20, 20), (0, 20)], ids=["within", "at the edge"])
def test_height_under_a_roof_larger_than_the_ground_around_it(corner):
    xy = RANDOM.random((120_000, 2)) * 180
    truth = 5.0 * ((xy > corner) & (xy < 160)).all(1)
    error = np.abs(heights(np.c_[xy, 0.01 * xy[:, 0] + truth]).above_ground - truth)
    assert np.quantile(error, 0.99) < 0.8
