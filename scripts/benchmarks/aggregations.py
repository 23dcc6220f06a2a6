"""An EdgeConv's forward and backward pass under each aggregation, beside PyG's EdgeConv."""

import argparse
import copy

import torch
import torch_geometric.nn as pyg
from harness import clouds, describe_machine, duration, row, seconds, table
from torch_geometric.utils import scatter, softmax

from pcgraph import ops
from pcgraph.nn import EdgeConv
from pcgraph.nn.aggr import BUILT_IN, NAMED, resolve
from pcgraph.training.memory import peak_bytes

K = 20


def soft_max(messages):
    return (messages.softmax(1) * messages).sum(1)


def tanh_and_squares(messages):
    return messages.tanh().mean(1) + messages.square().mean(1)


class ScatteredTanh(pyg.Aggregation):
    def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
        return sum(scatter(part, index, 0, dim_size, "mean") for part in (x.tanh(), x.square()))


class Scattered(pyg.Aggregation):
    """`soft_max` as PyG has it written."""

    def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
        return scatter(softmax(x, index, num_nodes=dim_size) * x, index, 0, dim_size, "sum")


class Reshaped(pyg.Aggregation):
    """A dense aggregation in PyG, by the quickest route there is: a kNN graph only needs a view."""

    def __init__(self, dense, offsets):
        super().__init__()
        self.dense, self.offsets = dense, offsets

    def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
        return self.dense.reduce_block(x, self.offsets, K)


def compete(name, aggr, peer_of, count, points, channels):
    pos, batch = clouds(count, points)
    x, edges = (
        torch.randn(len(pos), channels, requires_grad=True),
        ops.knn_graph(pos, K, batch, loop=True),
    )
    network = pyg.MLP([2 * channels, channels], plain_last=False)
    ours = EdgeConv(network, resolve(aggr, channels, K))
    peer = peer_of(copy.deepcopy(ours.aggr_module), pos[edges[0]] - pos[edges[1]])
    theirs = pyg.EdgeConv(copy.deepcopy(network), peer)
    works = [
        lambda: ours(x, edges, pos).sum().backward(),
        lambda: theirs(x, edges).sum().backward(),
    ]
    # In turns, because whichever comes first also pays for the machine's first use of the memory.
    turns = [[seconds(work, budget=0.3) for work in works] for _ in range(3)]
    (own, time), (own_memory, memory) = map(min, zip(*turns, strict=True)), map(peak_bytes, works)
    cells = [f"{duration(t)}, {m / 1e6:,.0f} MB" for t, m in ((own, own_memory), (time, memory))]
    row(name, *cells, f"{time / own:.1f}x", f"{own_memory / memory:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="aggregations, or user; by default all")
    names = parser.parse_args().names or ["user", *(name for name in NAMED if name != "add")]
    describe_machine()
    table("aggregation", "pcgraph", "PyG", "speed", "memory")
    for name in names:
        for size in [(8, 1024, 64), (16, 1024, 64), (8, 2048, 128)] if name == "user" else []:
            title = "{} × {:,}, {} channels".format(*size)
            for function, peer in (soft_max, Scattered), (tanh_and_squares, ScatteredTanh):
                compete(f"`{function.__name__}`, {title}", function, lambda *_, p=peer: p(), *size)
                compete("the same, PyG on a reshaped view", function, Reshaped, *size)
        if name != "user":
            compete(
                f"`{name}`",
                name,
                Reshaped if name in BUILT_IN else lambda module, _: module,
                4,
                1024,
                64,
            )


if __name__ == "__main__":
    main()
