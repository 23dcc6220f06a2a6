import numpy as np
import pytest
import torch

from pcgraph import ops
from pcgraph.ops.features import describe_in_torch
from pcgraph.ops.linear import linear


def _assert_same_with_gradients(found, expected, inputs):
    weights = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, inputs, weights), torch.autograd.grad(expected, inputs, weights)
    )


@pytest.mark.parametrize(
    "shape", [(0, 3, 4), (1, 1, 1), (7, 5, 33), (1_001, 70, 47), (5_000, 32, 64)]
)
def test_linear(shape):
    rows, weight = (torch.randn(size, shape[1]).double().requires_grad_() for size in shape[::2])
    _assert_same_with_gradients(linear(rows, weight), rows @ weight.T, [rows, weight])


def test_a_row_of_a_product_does_not_depend_on_the_others():
    rows, weight = torch.randn(3_000, 100), torch.randn(50, 100)
    assert torch.equal(linear(rows, weight)[1234:1239], linear(rows[1234:1239], weight))


def test_weighted_sum():
    graph = ops.neighbors(torch.rand(3_000, 3), torch.rand(2_000, 3), k=30, r=0.06)
    x, weights = (
        torch.randn(s).double().requires_grad_() for s in [(3_000, 37), (graph.num_edges, 3)]
    )
    sources, targets = graph.edge_index()
    expected = x.new_zeros(2_000, 3, 37).index_add(
        0, targets, weights[:, :, None] * x[sources, None]
    )
    _assert_same_with_gradients(ops.weighted_sum(x, graph, weights), expected, [x, weights])
    narrow = ops.weighted_sum(x.detach().bfloat16(), graph, weights.detach())  # The torch path.
    torch.testing.assert_close(narrow.double(), expected, atol=0.2, rtol=0.05)


def test_interpolation():
    x, coarse, fine = torch.randn(20, 5), torch.rand(20, 3), torch.rand(50, 3)
    distances, nearest = torch.cdist(fine.double(), coarse.double()).topk(3, largest=False)
    weights = (distances**-2 / (distances**-2).sum(1, keepdim=True)).float()
    torch.testing.assert_close(
        ops.knn_interpolate(x, coarse, fine), (x[nearest] * weights[..., None]).sum(1)
    )
    torch.testing.assert_close(ops.knn_interpolate(x, coarse, coarse), x)


def test_geometry_matches_its_formulas():
    pos = torch.rand(300, 3).double() * torch.tensor([3, 2, 1]) + 6e6
    graph = ops.neighbors(pos, k=12)
    features, normals, deviations = ops.geometry(pos, graph)
    for point, rows in enumerate(graph.sources.view(-1, 12)):
        values, vectors = np.linalg.eigh(np.cov(pos[rows].T, bias=True))
        (s3, s2, s1), lean = np.sqrt(values), np.abs(vectors) @ values
        expected = [(s1 - s2) / s1, (s2 - s3) / s1, s3 / s1, lean[2] / np.linalg.norm(lean)]
        np.testing.assert_allclose(features[point], expected, atol=1e-4)
        np.testing.assert_allclose(deviations[point], [s1, s2, s3], atol=1e-4)
        np.testing.assert_allclose(
            normals[point], vectors[:, 0] * np.sign(vectors[2, 0]), atol=1e-3
        )
    in_torch = describe_in_torch(pos, graph.ptr, graph.sources)
    torch.testing.assert_close(
        torch.cat([features, normals], 1), in_torch[:, :7], atol=1e-3, rtol=0
    )


def test_geometry_of_degenerate_neighbourhoods():
    pole = torch.arange(9.0)[:, None] * torch.tensor([0, 0, 1])
    assert ops.geometry(pole).features.tolist() == [[1, 0, 0, 1]] * 9
    assert ops.geometry(torch.ones(5, 3)).features.tolist() == [[0, 0, 0, 0]] * 5
    assert ops.geometry(torch.ones(0, 3)).normals.shape == (0, 3)


def test_an_edge_outside_the_graph_is_refused():
    with pytest.raises(IndexError, match=r"holds 5, outside \[0, 5\)"):
        ops.Graph.from_edge_index(torch.tensor([[5], [0]]), 5, 5)
