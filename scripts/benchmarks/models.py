"""Whole networks beside the same ones in PyG and in dense tensors: time, and peak memory added."""

import argparse
from functools import partial

import torch
from harness import clouds, describe_machine, duration, row, seconds, table
from peer_models import DGCNN, PointNet2
from torch_geometric.data import Data

import pcgraph
from pcgraph.training.memory import peak_bytes

SIZES = [(8, 512), (16, 1024), (4, 2048)]
CASES = {
    "dgcnn": (
        "dgcnn",
        "classification",
        {"PyG": partial(DGCNN, dense=False), "dense": partial(DGCNN, dense=True)},
    ),
    "dgcnn-segmentation": ("dgcnn", "segmentation", {"PyG": partial(DGCNN, dense=False)}),
    "pointnet2": ("pointnet2", "classification", {"PyG": PointNet2}),
}


def step(model, data, training):
    if not training:
        with torch.no_grad():
            return model.eval()(data)
    model.train().zero_grad()
    model(data).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0).step()


def measure(model, data, training):
    work = partial(step, model, data, training)
    return seconds(work, budget=1.5), peak_bytes(work)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" ".join(CASES))
    parser.add_argument("--compile", action="store_true", help="dense DGCNN under torch.compile")
    options = parser.parse_args()
    describe_machine()
    table("network", "clouds × points", "step", "pcgraph", "peers", "speed", "memory")
    for case in ["dgcnn"] if options.compile else options.cases:
        name, task, makers = CASES[case]
        for count, points in (
            SIZES[1:2] if options.compile else SIZES + [(32, 1024)] * (name == "pointnet2")
        ):
            model = pcgraph.create_model(name, task, num_classes=40)
            peers = {peer: make(model) for peer, make in makers.items()}
            pos, batch = clouds(count, points)
            data, dense = Data(pos=pos, batch=batch), pos.view(count, points, 3)
            for peer in peers.values() if name == "dgcnn" else ():  # fpsample starts elsewhere.
                torch.testing.assert_close(
                    step(peer, dense[:1], False),
                    step(model, Data(pos=dense[0]), False),
                    atol=1e-2,
                    rtol=0,
                )
            if options.compile:
                peers = {"dense, compiled": torch.compile(peers["dense"])}
            for training in (True, False):
                own = measure(model, data, training)
                others = {peer: measure(net, dense, training) for peer, net in peers.items()}
                listed = "; ".join(
                    f"{p} {duration(t)}, {m / 1e6:,.0f} MB" for p, (t, m) in others.items()
                )
                time, memory = min(others.values())
                ours = f"{duration(own[0])}, {own[1] / 1e6:,.0f} MB"
                ratios = f"{time / own[0]:.1f}x", f"{own[1] / memory:.0%}"
                row(
                    case,
                    f"{count} × {points:,}",
                    "train" if training else "infer",
                    ours,
                    listed,
                    *ratios,
                )


if __name__ == "__main__":
    main()
