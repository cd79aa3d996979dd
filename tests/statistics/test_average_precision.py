"""The AP step against whole precision-recall curves, built one detection at a time."""

import math
import random
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
import torch

from torchdetmetrics.rules.interpolation import AtPoints, ExactArea, Trapezoid
from torchdetmetrics.statistics.average_precision import CurvePoints, RecallCells, average_precision

GRID = tuple(np.linspace(0, 1, 101).tolist())
INTERPOLATIONS = {
    "101 points": AtPoints(GRID),
    "11 points": AtPoints(tuple(np.linspace(0, 1, 11).tolist())),
    "uneven points": AtPoints((0.2, 0.25, 0.5, 0.9)),
    "trapezoid": Trapezoid(GRID),
    "area": ExactArea(),
}
each_interpolation = pytest.mark.parametrize("interpolation", INTERPOLATIONS.values(), ids=INTERPOLATIONS)


@dataclass
class Detection:
    matches: str  # per threshold: "T" is matched to an object that counts, "i" to an ignored one, and "-" to none
    in_range: bool = True


def random_segments(seed, thresholds):
    """Return (objects, detections) pairs. The first, the last and some others lack objects or detections."""
    rng, segments = random.Random(seed), []
    for objects, size in [(0, 0), (3, 0), (1, 4), (0, 3), (10, 30), (4, 12), (120, 90), (7, 5), (2, 0)]:
        free, detections = [objects] * thresholds, []
        for _ in range(size):
            matches = ""
            for index in range(thresholds):
                matches += rng.choice("TTTi--" if free[index] >= 1 else "i--")
                free[index] -= matches[-1] == "T"
            detections.append(Detection(matches if rng.random() < 0.8 else "-" * thresholds, rng.random() < 0.8))
        segments.append((objects, detections))
    return segments


def curve_points(segments):
    rows = []
    for segment, (_, detections) in enumerate(segments):
        so_far = 0
        for each in detections:
            so_far += each.in_range
            true_positive = sum(1 << bit for bit, match in enumerate(each.matches) if match == "T")
            matched = sum(1 << bit for bit, match in enumerate(each.matches) if match != "-")
            if matched:
                rows.append((segment, true_positive, matched if each.in_range else 0, so_far))
    columns = torch.tensor(rows, dtype=torch.int64).view(-1, 4).T.contiguous()
    return CurvePoints(
        segment=columns[0],
        true_positive=columns[1].short(),
        matched_in_range=columns[2].short(),
        in_range_so_far=columns[3].int(),
    )


def cells_of(segments, interpolation):
    return RecallCells(torch.tensor([objects for objects, _ in segments]), interpolation)


def whole_curve(objects, detections, threshold_index):
    """Return (recall, precision) after each detection that is not ignored."""
    true_positives, false_positives, curve = 0, 0, []
    for each in detections:
        match = each.matches[threshold_index]
        if match == "T" or (match == "-" and each.in_range):
            true_positives += match == "T"
            false_positives += match == "-"
            curve.append((true_positives / objects, true_positives / (true_positives + false_positives)))
    return curve


def best_from(curve, least):
    return max((precision for recall, precision in curve if recall >= least), default=0)


def expected_ap(objects, detections, threshold_index, interpolation):
    if not objects:
        return math.nan
    curve = whole_curve(objects, detections, threshold_index)
    if isinstance(interpolation, ExactArea):
        return sum(best_from(curve, count / objects) for count in range(1, objects + 1)) / objects
    grid = interpolation.grid
    if isinstance(interpolation, AtPoints):
        return sum(best_from(curve, point) for point in grid) / len(grid)
    heights = [best_from(curve, math.nextafter(point, 2)) for point in grid]
    return sum((right - left) * (a + b) / 2 for (left, a), (right, b) in pairwise(zip(grid, heights)))


def check(segments, thresholds, interpolation):
    points, cells = curve_points(segments), cells_of(segments, interpolation)
    ap, true_positives = average_precision(points, thresholds, cells)
    assert ap.shape == true_positives.shape == (thresholds, len(segments))
    for index in range(thresholds):
        expected = [expected_ap(*segment, index, interpolation) for segment in segments]
        assert ap[index].tolist() == pytest.approx(expected, abs=1e-12, nan_ok=True), f"threshold {index}"
        totals = [sum(each.matches[index] == "T" for each in detections) for _, detections in segments]
        assert true_positives[index].tolist() == totals, f"threshold {index}"


@pytest.mark.parametrize(
    ("name", "matches", "expected"),
    [
        ("area", "T-T", (1 + 2 / 3) / 2),
        ("area", "-TT", 2 / 3),
        ("area", "iTiT-", 1),
        ("101 points", "T-T", (51 + 50 * 2 / 3) / 101),
        ("101 points", "T-", 51 / 101),
        ("trapezoid", "TT", 0.995),
        ("trapezoid", "T-", 0.495),
    ],
)
def test_two_objects_by_hand(name, matches, expected):
    segment, interpolation = (2, [Detection(match) for match in matches]), INTERPOLATIONS[name]
    assert expected_ap(*segment, 0, interpolation) == pytest.approx(expected)
    check([segment], 1, interpolation)


@each_interpolation
@pytest.mark.parametrize("thresholds", [1, 4, 15])
def test_several_segments(thresholds, interpolation, chunking):
    check(random_segments(thresholds, thresholds), thresholds, interpolation)


@each_interpolation
def test_nothing_is_matched(interpolation):
    check([(2, [Detection("--")]), (0, []), (1, [])], 2, interpolation)


@each_interpolation
def test_an_envelope_stays_within_its_segment(interpolation):
    perfect, poor = (1, [Detection("T")]), (1, [Detection(match) for match in "---T"])
    check([perfect, poor, perfect, (1, []), perfect], 1, interpolation)
