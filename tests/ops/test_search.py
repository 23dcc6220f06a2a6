import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from pcgraph import ops
from pcgraph.ops.search import search_in_torch
from tests import naive

KS = st.sampled_from([0, 1, 5, 20, 140, 10**9])


@given(naive.lattices(), KS, st.booleans())
def test_knn_graph_matches_its_twin(cloud, k, loop):
    x, batch = cloud
    expected = naive.neighbours(x, x, k, batch, batch, skip_self=not loop)
    assert torch.equal(ops.knn_graph(x, k, batch, loop), expected.flip(0))
    assert torch.equal(ops.knn_graph(x, k, batch, loop, "target_to_source"), expected)


@given(naive.lattices(), KS, st.sampled_from([0, 1, 2.5, 30, 200]), st.booleans())
def test_ball_search_keeps_the_nearest(cloud, k, r, loop):
    x, batch = cloud
    expected = naive.neighbours(x, x, k, batch, batch, r, skip_self=not loop)
    assert torch.equal(ops.radius_graph(x, r, batch, loop, k), expected.flip(0))


@given(st.data(), st.sampled_from([2, 3, 20]), KS)
def test_two_sets(data, dimensions, k):
    (x, batch_x), (y, batch_y) = (data.draw(naive.lattices(dimensions)) for _ in range(2))
    y = y - y.min() + x.min() if len(x) and len(y) else y
    assert torch.equal(
        ops.knn(x, y, k, batch_x, batch_y), naive.neighbours(x, y, k, batch_x, batch_y)
    )
    expected = naive.neighbours(x, y, k, batch_x, batch_y, r=9)
    assert torch.equal(ops.radius(x, y, 9, batch_x, batch_y, k), expected)


@given(naive.lattices(), KS, st.sampled_from([2.5, np.inf]), st.booleans())
def test_torch_path_agrees(cloud, k, r, skip_self):
    x, batch = cloud
    arguments = x, None, batch, None, k, r, skip_self
    for ours, twin in zip(
        torch.ops.pcgraph.search(*arguments), search_in_torch(*arguments), strict=True
    ):
        assert torch.equal(ours, twin)


def _assert_as_near_as_scipy(x, k):
    query, point = ops.knn(x, x, k)
    expected = cKDTree(x.double()).query(x.double(), k)[0].ravel()
    np.testing.assert_allclose((x[query].double() - x[point]).norm(dim=1), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.rand(60_000, 3) ** 6,
        lambda: torch.rand(20_000, 3).double() + 6e6,
        lambda: torch.cat([torch.rand(5_000, 3), torch.full((1, 3), 1e30)]),
        lambda: torch.rand(5_000, 1) * torch.ones(3),
        lambda: torch.rand(5_000, 5),
        lambda: torch.randn(1_500, 64) + 1_000,
        lambda: torch.randn(1_500, 64) + 1e4 * torch.randint(2, (1_500, 1)),
        lambda: torch.randn(500, 3) * 1e-25,
    ],
    ids=["uneven", "projected", "outlier", "line", "5d", "far features", "two clusters", "tiny"],
)
def test_large_and_far_clouds_lose_no_neighbour(make):
    _assert_as_near_as_scipy(make(), 12)


def test_many_duplicates_take_the_lowest_indices():
    sources, _ = ops.knn_graph(torch.ones(100_000, 3), 3)
    assert sources[:6].tolist() == [1, 2, 3, 0, 2, 3]
    assert (sources[9:].view(-1, 3) == torch.arange(3)).all()


def test_cosine():
    x = torch.randn(200, 9) * torch.rand(200, 1)
    unit = torch.nn.functional.normalize(x.double())
    assert torch.equal(ops.knn(x, x, 4, cosine=True)[1], (unit @ unit.T).topk(4).indices.flatten())


def test_nearest():
    x, y = torch.rand(50, 3), torch.rand(7, 3)
    assert torch.equal(ops.nearest(x, y), torch.cdist(x, y).argmin(1))
    with pytest.raises(ValueError, match="50 points of x are in clouds that have no point in y"):
        ops.nearest(x, y, torch.ones(50).long(), torch.zeros(7).long())


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.knn_graph(x, 3),
        lambda x: ops.radius(torch.rand(4, 3), x, 1.0),
        ops.fps,
        ops.random_sample,
        ops.geometry,
        lambda x: ops.grid_cluster(x, 0.1),
        lambda x: ops.voxel_sample(x, 0.1),
    ],
)
def test_bad_coordinates_are_counted(call):
    x = torch.rand(20, 3)
    x[3, 0], x[7, 1] = torch.nan, torch.inf
    with pytest.raises(ValueError, match="2 of 20 points"):
        call(x)


def test_clear_refusals():
    x = torch.rand(10, 3)
    with pytest.raises(ValueError, match="3 dimensions and y has 2"):
        ops.knn(x, x[:, :2], 2)
    with pytest.raises(ValueError, match="give both batch_x and batch_y"):
        ops.knn(x, x.clone(), 2, torch.arange(10))
    with pytest.raises(ValueError, match="the limit is"):
        ops.knn_graph(torch.rand(100_000, 1), 50_000)


@pytest.mark.parametrize("dimensions", [3, 32])
def test_autocast_changes_nothing(dimensions):
    x = torch.rand(300, dimensions) + 50
    with torch.autocast("cpu", torch.bfloat16):
        found = ops.knn_graph(x, 8), ops.fps(x, random_start=False)
    assert torch.equal(found[0], ops.knn_graph(x, 8))
    assert torch.equal(found[1], ops.fps(x, random_start=False))
