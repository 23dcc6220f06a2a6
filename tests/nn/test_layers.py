"""Each layer against its formula, loop by loop."""

import pytest
import torch
from torch import nn

from pcgraph import nn as layers
from pcgraph import ops
from pcgraph.testing import check_layer
from tests.nn.agreement import assert_fused_is_plain

assert_close = torch.testing.assert_close


@pytest.fixture
def cloud():
    batch = torch.tensor([0] * 14 + [2] * 9)
    return torch.randn(23, 4).double(), torch.rand(23, 3).double(), batch


def _network(*widths):
    return nn.Sequential(nn.Linear(*widths[:2]), nn.ReLU(), nn.Linear(*widths[1:])).double()


def _nearest(points, batch, centre, cloud, k, radius=torch.inf):
    distances = (points - centre).norm(dim=1).masked_fill(batch != cloud, torch.inf)
    return [j for j in distances.argsort()[:k].tolist() if distances[j] < radius]


def _each(count, messages, reduce=lambda stacked: stacked.amax(0)):
    return torch.stack([reduce(torch.stack(messages(i))) for i in range(count)])


def test_dynamic_edge_conv(cloud):
    x, _, batch = cloud
    layer = layers.DynamicEdgeConv(h := _network(8, 7, 6), 5)
    near = [_nearest(x, batch, x[i], batch[i], 5) for i in range(23)]
    assert_close(
        layer(x, batch), _each(23, lambda i: [h(torch.cat([x[i], x[j] - x[i]])) for j in near[i]])
    )


def test_set_abstraction(cloud):
    x, pos, batch = cloud
    layer = layers.SetAbstraction(h := _network(7, 7, 6), ratio=0.5, radius=0.5, k=4).eval()
    out, centres, clouds = layer(x, pos, batch)
    assert torch.equal(centres, pos[ops.fps(pos, batch, 0.5, random_start=False)])
    near = [
        _nearest(pos, batch, centre, own, 4, 0.5)
        for centre, own in zip(centres, clouds, strict=True)
    ]
    expected = _each(
        12, lambda i: [h(torch.cat([x[j], (pos[j] - centres[i]) / 0.5])) for j in near[i]]
    )
    assert_close(out, expected)


def test_no_self_loops_between_two_sets():
    sources, targets = torch.zeros(2, 1), torch.tensor([[5.0], [7.0]])
    out = layers.PointNetConv()(None, (sources, targets), torch.tensor([[1], [0]]))
    assert out.tolist() == [[-5], [0]]


def test_feature_propagation(cloud):
    x, pos, batch = cloud
    layer, fine, skip = layers.FeaturePropagation(h := _network(6, 7, 6)), pos + 0.1, x[:, :2]

    def interpolated(i):
        near = _nearest(pos, batch, fine[i], batch[i], 3)
        weights = (pos[near] - fine[i]).norm(dim=1) ** -2
        return [h(torch.cat([weights @ x[near] / weights.sum(), skip[i]]))]

    assert_close(layer(x, pos, batch, skip, fine, batch), _each(23, interpolated))
    assert_fused_is_plain(layer, x, pos, batch, skip, fine, batch)


def test_pcnn(cloud):
    x, pos, batch = cloud
    layer, edges = (
        layers.PCNNConv(h := _network(4, 7, 6), 0.5).double(),
        ops.knn_graph(pos, 4, batch),
    )

    def messages(i):
        return [
            h(x[j]) * (-(pos[j] - pos[i]).square().sum() / 0.5).exp()
            for j in edges[0, edges[1] == i]
        ]

    assert_close(layer(x, pos, edges), _each(23, messages, lambda stacked: stacked.sum(0)))
    assert_fused_is_plain(layer, x, pos, edges)


@pytest.mark.parametrize("filters", ["vector", "matrix"])
def test_edge_conditioned(cloud, filters):
    x, pos, batch = cloud
    edges, attributes = (
        ops.knn_graph(pos, 3, batch)[:, torch.randperm(69)],
        torch.randn(69, 2).double(),
    )
    layer = layers.EdgeConditionedConv(4, phi := _network(2, 5, 3), filters).double()

    def message(edge):
        theta = sum(
            c * kernel for c, kernel in zip([*phi(attributes[edge]), 1], layer.basis, strict=True)
        )
        return theta * x[edges[0, edge]] if filters == "vector" else x[edges[0, edge]] @ theta

    expected = _each(
        23, lambda i: [message(e) for e in range(69) if edges[1, e] == i], lambda s: s.mean(0)
    )
    assert_close(layer(x, edges, attributes), expected)
    assert_fused_is_plain(
        layers.GatedContext(4, phi, 3, filters=filters).double(), x, edges, attributes
    )


def test_gated_context_is_a_gru_with_an_input_gate(cloud):
    x, pos, batch = cloud
    edges, attributes = ops.knn_graph(pos, 3, batch), torch.randn(69, 2).double()
    layer, states = layers.GatedContext(4, _network(2, 5, 3), rounds=2).double(), [x]
    for _ in range(2):
        h = states[-1]
        m = (
            layers.EdgeConditionedConv.forward(layer, h, edges, attributes)
            * layer.input_gate(h).sigmoid()
        )
        (h1, h2, h3), (m1, m2, m3) = layer.of_state(h).split(4, 1), layer.of_message(m).split(4, 1)
        states.append(torch.lerp((m3 + (h1 + m1).sigmoid() * h3).tanh(), h, (h2 + m2).sigmoid()))
    assert_close(layer(x, edges, attributes), torch.cat(states, 1))


def test_pointnet_is_the_edge_function_that_ignores_the_neighbour(cloud):
    x, pos, batch = cloud
    general, pool = layers.EdgeConv(_network(8, 7, 6)), layers.GlobalPool(_network(4, 7, 6))
    weights = pool.nn.state_dict()
    general.nn.load_state_dict(
        weights | {"0.weight": nn.functional.pad(weights["0.weight"], (0, 4))}
    )
    assert_close(
        layers.GlobalPool()(general(x, ops.knn_graph(pos, 5, batch)), batch), pool(x, batch)
    )


def test_pointnet2_is_the_edge_function_of_the_neighbour_and_its_offset(cloud):
    x, pos, batch = cloud
    general, special = layers.EdgeConv(_network(14, 7, 6)), layers.PointNetConv(_network(7, 7, 6))
    weights = special.local_nn.state_dict()
    # x_j = x_i + (x_j - x_i), and the centre's own position gets no weight.
    of_centre = nn.functional.pad(weights["0.weight"][:, :4], (0, 3))
    general.nn.load_state_dict(
        weights | {"0.weight": torch.cat([of_centre, weights["0.weight"]], 1)}
    )
    edges = ops.radius_graph(pos, 0.5, batch, loop=True)
    assert_close(general(torch.cat([x, pos], 1), edges), special(x, pos, edges))


MAKERS = {
    "EdgeConv": lambda aggr: layers.EdgeConv(layers.mlp([8, 8]), aggr),
    "DynamicEdgeConv": lambda aggr: layers.DynamicEdgeConv(layers.mlp([8, 8, 8]), 5, aggr),
    "PointNetConv": lambda aggr: layers.PointNetConv(layers.mlp([7, 8]), aggr=aggr),
    "SetAbstraction": lambda aggr: layers.SetAbstraction(layers.mlp([7, 8]), radius=0.6, aggr=aggr),
    "PCNNConv": lambda aggr: layers.PCNNConv(layers.mlp([4, 8]), 0.5, aggr),
    "GlobalPool": lambda aggr: layers.GlobalPool(layers.mlp([4, 8]), aggr),
    "EdgeConditionedConv": lambda aggr: layers.EdgeConditionedConv(
        8, layers.mlp([1, 4]), aggr=aggr
    ),
    "GatedContext": lambda aggr: layers.GatedContext(
        8, layers.mlp([1, 4]), 2, filters="matrix", aggr=aggr
    ),
}


@pytest.mark.parametrize("aggr", ["max", "mean", "gaussian", "attention+std"])
@pytest.mark.parametrize("name", MAKERS)
def test_every_layer_passes_its_checks(name, aggr):
    assert check_layer(MAKERS[name](aggr)) is None
