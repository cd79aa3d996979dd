"""Options: how they may be spelled, which are refused, and when two sets of them count as equal."""

import functools
import inspect

import numpy as np
import pytest
import torch

from tests.support.samples import HIT, A, found, sides, truth
from torchdetmetrics import DetectionMetrics, box_iou, draw_matches, evaluate
from torchdetmetrics.config.options import Options
from torchdetmetrics.geometry import Boxes, Geometry, Masks, Similarity
from torchdetmetrics.lightning import DetectionMetricsCallback
from torchdetmetrics.protocols import COCO


def test_every_interface_takes_the_options_of_the_metric():
    parameters = list(inspect.signature(DetectionMetrics.__init__).parameters.values())[1:]
    defaults = {parameter.name: parameter.default for parameter in parameters}
    assert set(defaults) == set(Options.__annotations__)
    DetectionMetricsCallback(**defaults)
    assert evaluate(*sides([HIT]), **defaults).value("map") == 1


@pytest.mark.parametrize("call", [DetectionMetricsCallback, functools.partial(evaluate, [], [])])
def test_an_unknown_option_is_named(call):
    with pytest.raises(
        TypeError, match=r"(Callback|evaluate..) has no option 'class_name'. Did you mean 'class_names'"
    ):
        call(class_name=["boat"])
    with pytest.raises(TypeError, match="no option 'all_overlaps'"):
        call(all_overlaps=True)


@pytest.mark.parametrize("spelling", [list, tuple, np.array, torch.tensor])
def test_a_protocol_is_the_same_however_it_is_spelled(spelling):
    ranges = {name: spelling([float(bound) for bound in bounds]) for name, bounds in COCO.area_ranges.items()}
    protocol = COCO.replace(max_detections=spelling([1, 10, 100]), area_ranges=ranges)
    assert protocol == COCO
    assert "mar_20" in DetectionMetrics(iou_type="keypoints", protocol=protocol).compute()


def test_a_mask_threshold_beside_a_masks_object():
    with pytest.raises(ValueError, match=r"Masks\(0.9\)"):
        DetectionMetrics(iou_type=Masks(), mask_threshold=0.9)
    sides = [[{"masks": torch.full((1, 8, 8), value), "labels": [0]}] for value in (0.7, 1.0)]
    assert evaluate(*sides, iou_type=Masks(0.9), mask_threshold=0.9).value("map") == 0


def test_a_drawing_of_centers_takes_any_distance():
    for distance, counts in ((2, "TP 0"), (7.5, "TP 1")):
        pred = found(([3, 0, 13, 10], 0.9))
        figure = draw_matches(torch.zeros(16, 16), pred, truth(A), iou_threshold=distance, iou_type="center")
        assert counts in figure.axes[0].get_title("left")


class Grown(Geometry):
    """A geometry that is no dataclass, and so has the default repr with an address in it."""

    name = "grown"
    fields, overlaps = Boxes.fields, Boxes.overlaps

    def __init__(self, margin):
        self.margin = margin


def scaled(factor):
    return Similarity(lambda a, b: box_iou(a, b) * factor)


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: Grown(1), Grown(2)),
        (lambda: Similarity(box_iou), Similarity(torch.cdist)),
        (lambda: Similarity(lambda a, b: box_iou(a, b)), Similarity(lambda a, b: box_iou(a, b) / 2)),
        (lambda: scaled(1), scaled(0.5)),
        (
            lambda: Similarity(functools.partial(box_iou, box_format="xyxy")),
            Similarity(functools.partial(box_iou, box_format="xywh")),
        ),
    ],
)
def test_only_equal_geometries_merge(make, other):
    first, second = (DetectionMetrics(iou_type=make()) for _ in range(2))
    second.update(*sides([HIT]))
    first.merge_state(second)
    assert first.compute()["map"] == 1
    with pytest.raises(ValueError, match="different options"):
        first.merge_state(DetectionMetrics(iou_type=other))
