import numpy as np
import pytest

from pcgraph.metrics import describe, histograms, oracle, scores


def test_scores_leave_out_a_class_that_never_occurs():
    found = scores(np.array([[3, 1, 0], [0, 4, 0], [0, 0, 0]]), "abc")
    assert found["iou"] == {"a": 0.75, "b": 0.8, "c": None}
    assert (found["accuracy"], found["class_accuracy"], found["miou"]) == pytest.approx(
        (7 / 8, 7 / 8, 0.775)
    )
    assert describe(found).endswith("mIoU 77.5, over 8")


def test_a_prediction_of_no_class_is_a_miss():
    assert scores(np.array([[1, 0, 1], [0, 2, 0]]), "ab")["iou"] == {"a": 0.5, "b": 1}


def test_oracle():
    counts = histograms(np.array([0, 0, 0, 1, 1, -1]), np.array([0, 0, 1, 1, -1, 0]), 2)
    assert oracle(counts, "ab")["confusion"] == [[2, 0], [1, 1]]
