"""Runs parallel cut pursuit on a saved graph. Its wheel needs numpy<2, so it has its own Python."""

import sys
import time

import numpy as np
from pycut_pursuit.cp_d0_dist import cp_d0_dist

folder, regularization, min_size = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
graph = np.load(f"{folder}/graph.npz")
features, (others, own) = graph["features"], graph["edges"]
first_edge = np.searchsorted(own, np.arange(len(features) + 1)).astype(np.uint32)
arguments = features.shape[1], np.asfortranarray(features.T), first_edge, others.astype(np.uint32)
weights = (regularization * graph["weights"]).astype(np.float32)
start = time.perf_counter()
labels, _ = cp_d0_dist(*arguments, edge_weights=weights, min_comp_weight=min_size, verbose=False)
np.savez(f"{folder}/result.npz", labels=labels, seconds=time.perf_counter() - start)
