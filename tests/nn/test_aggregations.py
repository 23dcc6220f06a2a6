import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import aggr as pyg

from pcgraph import ops
from pcgraph.errors import InputError
from pcgraph.nn import EdgeConv, GlobalPool, mlp
from pcgraph.nn.aggr import BUILT_IN, NAMED, resolve
from pcgraph.nn.fusion import reduce
from pcgraph.testing import check_aggregation
from tests.nn.agreement import assert_fused_is_plain, shake_norms


def soft_max(messages):
    return (messages.softmax(1) * messages).sum(1)


def geometric(messages, offsets):
    return torch.cat([(messages * offsets[..., :1]).sum(1), messages[:, 0]], 1)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(reduce, "_BLOCK_ELEMENTS", 600)


@pytest.fixture
def cloud():
    """Neighbourhoods of 0 to 12 points."""
    pos = torch.rand(80, 3).double()
    return torch.randn(80, 4).double(), ops.radius_graph(pos, 0.25, max_num_neighbors=12), pos


def test_a_function_sees_each_neighbourhood_nearest_first(cloud):
    x, edges, pos = cloud
    layer = EdgeConv(nn.Linear(8, 5), geometric).double()
    out = layer(x, edges, pos)
    assert layer.last_path == (True, "messages are aggregated a block at a time")
    for i in range(80):
        near = edges[0, edges[1] == i]
        messages, offsets = layer.message(x[i].expand(len(near), -1), x[near]), pos[near] - pos[i]
        assert (offsets.norm(dim=1).diff() >= 0).all()
        expected = geometric(messages[None], offsets[None])[0] if len(near) else x.new_zeros(10)
        torch.testing.assert_close(out[i], expected)
    with pytest.raises(InputError, match="geometric asks for offsets: pass pos="):
        layer(x, edges)


@pytest.mark.parametrize("widths", [[6], [5, 6]])
@pytest.mark.parametrize(
    "aggr", [soft_max, geometric, ["max", geometric, "mul"]], ids=["1", "2", "list"]
)
def test_blocks_give_the_plain_gradients(cloud, aggr, widths):
    layer = shake_norms(EdgeConv(mlp([8, *widths], 0.2), aggr)).double()
    assert_fused_is_plain(layer, *cloud)
    assert_fused_is_plain(layer, cloud[0], ops.knn_graph(cloud[2], 7), cloud[2])


@pytest.mark.parametrize("name", NAMED)
def test_every_named_aggregation_fuses_to_its_plain_result(cloud, name):
    layer = shake_norms(EdgeConv(mlp([8, 6], 0.2), name)).double()
    assert_fused_is_plain(layer, *cloud, tolerance=1e-6)


def test_all_of_pygs_are_named():
    assert {getattr(pyg, name) for name in pyg.__all__} - set(NAMED.values()) == {pyg.Aggregation}


@pytest.mark.parametrize(
    "name", [*BUILT_IN, "sum", "mean", "max", "min", "std", "median", "softmax"]
)
def test_built_ins_pass_their_checks(name):
    assert check_aggregation(name) is None


def test_built_in_formulas():
    messages, offsets = torch.tensor([[1.0], [2], [4], [8], [3]]), torch.arange(5.0)[:, None]
    relative = offsets**2 / 6
    expected = {
        "topk-mean": 17 / 4,
        "learned-power-mean": (94 / 5) ** 0.5,
        "learned-softmax": (messages.exp() * messages).sum() / messages.exp().sum(),
        "gaussian": ((-relative).exp() * messages).sum() / (-relative).exp().sum(),
        "inverse-distance": (messages / (relative + 0.01).sqrt()).sum()
        / (relative + 0.01).rsqrt().sum(),
    }
    for name, value in expected.items():
        assert resolve(name, 1)(messages, offsets=offsets).item() == pytest.approx(
            float(value), 1e-5
        )


def test_attention_learns_to_ignore_outliers():
    pooling = BUILT_IN["attention"](2)
    optimizer = torch.optim.Adam(pooling.parameters(), 0.03)
    for _ in range(150):
        centres = torch.randn(64, 1, 2)
        messages = centres + 0.1 * torch.randn(64, 10, 2)
        messages[:, :2] += 6 * torch.randn(64, 2, 2)
        loss = (pooling(messages) - centres[:, 0]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.1 * (messages.mean(1) - centres[:, 0]).square().mean()


def test_random_draws_and_captured_tensors_get_right_gradients(cloud):
    x, edges, _ = cloud
    gain = torch.tensor(1.5, dtype=torch.double, requires_grad=True)
    layer = EdgeConv(
        nn.Linear(8, 6, bias=False), lambda m: (gain * m * torch.rand_like(m)).sum(1)
    ).double()
    out = layer(x.requires_grad_(), edges).sum()
    # The output is linear in each, so Euler's identity holds only for the draws that made it.
    for _ in range(2):
        of_x, of_gain = torch.autograd.grad(out, [x, gain], retain_graph=True)
        torch.testing.assert_close((of_x * x).sum(), out)
        torch.testing.assert_close(of_gain * gain, out)


class Normalised(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, messages):
        return self.norm(messages.mT).amax(2)


def test_batch_statistics_see_all_messages_once(cloud):
    x, ragged, pos = cloud
    layer = EdgeConv(mlp([8, 6], 0.2), Normalised).double()
    assert_fused_is_plain(layer, x, ops.knn_graph(pos, 7))
    assert layer.aggr_module.function.norm.num_batches_tracked == 1
    with pytest.raises(InputError, match=r"keeps batch statistics.*neighbourhoods are unequal"):
        layer(x, ragged)


def test_global_pooling_measures_from_the_centroid(cloud):
    x, _, pos = cloud
    batch, layer = (
        torch.randint(2, (80,)),
        GlobalPool(aggr=lambda m, offsets: offsets.square().mean(1)),
    )
    expected = torch.stack([pos[batch == cloud].var(0, correction=0) for cloud in (0, 1)])
    for each in (layer, copy.deepcopy(layer)):
        torch.testing.assert_close(each(x, batch, pos=pos), expected)
        layer.fused = False


def test_code_in_a_file_and_mistakes(tmp_path, cloud):
    file = tmp_path / "c++, mine.py"
    file.write_text("def total(messages):\n    return messages.sum(1)\n")
    assert GlobalPool(aggr=f"{file}:total")(torch.ones(3, 1)).item() == 3
    mistakes = {
        f"{file}:totl": "Did you mean 'total'",
        "meen": "Did you mean 'mean'",
        f"{tmp_path}/absent.py:f": "no such file",
        "lstm": "needs the width of the messages",
        lambda messages: messages.sum(): r"must return a tensor of shape \[1, channels\]",
    }
    for aggr, message in mistakes.items():
        with pytest.raises(InputError, match=message):
            GlobalPool(aggr=aggr)(torch.ones(3, 1))


@pytest.mark.parametrize("source", ["generator", "numpy"])
def test_random_numbers_from_elsewhere_get_right_gradients(cloud, source):
    draw = np.random.default_rng(0).random if source == "generator" else np.random.random_sample
    layer = EdgeConv(
        nn.Linear(8, 6, bias=False), lambda m: (m * torch.tensor(draw(m.shape))).sum(1)
    )
    out = layer.double()(*cloud).sum()
    out.backward()
    torch.testing.assert_close((layer.nn.weight * layer.nn.weight.grad).sum(), out)


def test_arguments_nested_lists_and_one_module_for_two_layers(cloud):
    x, _, pos = cloud
    scaled = GlobalPool(aggr=lambda m, gain=1: gain * m.sum(1), aggr_kwargs={"gain": 3})
    torch.testing.assert_close(scaled(x)[0], 3 * x.sum(0))
    assert GlobalPool(aggr=["max", ["inverse-distance", "mean"]])(x, pos=pos).shape == (1, 12)
    module = BUILT_IN["attention"](4)
    first, second = (GlobalPool(aggr=module).aggr_module.function for _ in range(2))
    assert first is module and second.score.weight is not module.score.weight
