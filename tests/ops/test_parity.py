"""The same calls give torch-cluster's and torch-scatter's results. Skipped without them."""

import pytest
import torch

from pcgraph import ops
from pcgraph.nn import GlobalPool

BATCH = torch.arange(3).repeat_interleave(torch.tensor([100, 37, 63]))


@pytest.mark.parametrize("dimensions", [3, 16])
def test_torch_cluster(dimensions):
    cluster = pytest.importorskip("torch_cluster")
    x, y, r = torch.rand(200, dimensions), torch.rand(200, dimensions), 0.3 * dimensions**0.5
    calls = {
        "knn": (x, y, 7, BATCH, BATCH),
        "knn_graph": (x, 7, BATCH),
        "nearest": (x, y, BATCH, BATCH),
        "fps": (x, BATCH, 0.3, False),
        "grid_cluster": (x, torch.full((dimensions,), 0.3)),
    }
    for name, arguments in calls.items():
        assert torch.equal(getattr(ops, name)(*arguments), getattr(cluster, name)(*arguments)), name
    balls = {"radius": (x, y, r, BATCH, BATCH, 200), "radius_graph": (x, r, BATCH, False, 200)}
    for name, arguments in balls.items():  # torch-cluster lists a ball in no particular order.
        found = (getattr(library, name)(*arguments).unique(dim=1) for library in (ops, cluster))
        assert torch.equal(*found), name


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_torch_scatter(reduce):
    scatter = pytest.importorskip("torch_scatter").scatter
    x, index = torch.randn(200, 20), 2 * BATCH[torch.randperm(200)]
    torch.testing.assert_close(
        GlobalPool(aggr=reduce)(x, index), scatter(x, index, 0, reduce=reduce)
    )
