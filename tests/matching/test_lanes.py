"""The layout of lanes and area bins against plain comparisons."""

import math
import random
from itertools import product

import pytest
import torch

from torchdetmetrics.matching.lanes import FIELD_BITS, IGNORED_BIN, Lanes, unpack

RANGES = {
    "everything": [(0, math.inf)],
    "touching": [(0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)],
    "overlapping": [(0, math.inf), (10, 100), (50, 200), (60, 70), (10, 100)],
    "gaps and a point": [(0, 500), (5, 5), (20, 30), (400, math.inf), (0, 0)],
    "over 255 bins": [(0, math.inf), *((3 * step, 3 * step + 1) for step in range(130))],
}
each_ranges = pytest.mark.parametrize("ranges", RANGES.values(), ids=RANGES)
each_layout = pytest.mark.parametrize(
    ("count", "name"), list(product([1, 10, 15, 16, 31], ["everything", "touching", "overlapping"]))
)


def thresholds(count):
    return [(step + 1) / (count + 1) for step in range(count)]


def around(values):
    """Return each value with the floats on either side of it, as far as they are finite and not negative."""
    near = (each for value in values for each in (math.nextafter(value, -1), value, math.nextafter(value, math.inf)))
    return [value for value in near if 0 <= value < math.inf]


def areas_to_try(ranges):
    rng = random.Random(0)
    return around({bound for bounds in ranges for bound in bounds}) + [rng.uniform(0, 600) for _ in range(20)]


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def set_bits(words):
    return [sum(word.bit_count() for word in row) for row in words.tolist()]


@each_ranges
def test_a_bin_lies_in_the_ranges_that_hold_its_area(ranges):
    lanes, areas = Lanes([0.5], ranges), areas_to_try(ranges)
    bins = lanes.area_bins(doubles(areas))
    assert IGNORED_BIN not in bins.tolist()
    for index, (low, high) in enumerate(ranges):
        expected = [low <= area <= high for area in areas]
        assert lanes.within(bins, index).tolist() == expected
        assert lanes.inside[bins.tolist(), index].tolist() == expected


@each_ranges
def test_the_ignored_bin_lies_in_no_range(ranges):
    lanes = Lanes(thresholds(16), ranges)
    bins = lanes.area_bins(doubles([0])).fill_(IGNORED_BIN)
    assert not lanes.counted(bins).any()
    assert not any(lanes.within(bins, index).item() for index in range(len(ranges)))


@each_layout
def test_a_similarity_sets_the_lanes_of_the_thresholds_that_it_reaches(count, name):
    limits, ranges = thresholds(count), RANGES[name]
    lanes, similarities = Lanes(limits, ranges), [-1, 0, 1, *around(limits)]
    words = lanes.reached_by(doubles(similarities))
    fields = words.view(torch.int16)
    for (index, limit), area in product(enumerate(limits), range(len(ranges))):
        assert lanes.is_set(fields, index, area).tolist() == [value >= limit for value in similarities]
    reached = [sum(value >= limit for limit in limits) for value in similarities]
    assert lanes.count(fields).tolist() == reached
    assert set_bits(words) == [each * len(ranges) for each in reached]


@each_layout
def test_an_area_sets_the_lanes_of_the_ranges_that_hold_it(count, name):
    ranges = RANGES[name]
    lanes, areas = Lanes(thresholds(count), ranges), areas_to_try(ranges)
    words = lanes.counted(lanes.area_bins(doubles(areas)))
    for index, (area, (low, high)) in product(range(count), enumerate(ranges)):
        assert lanes.is_set(words.view(torch.int16), index, area).tolist() == [low <= each <= high for each in areas]
    assert set_bits(words) == [count * sum(low <= each <= high for low, high in ranges) for each in areas]


def test_thresholds_are_counted_in_the_first_range_only():
    lanes = Lanes(thresholds(20), [(0, 10), (5, 50)])
    fields = lanes.counted(lanes.area_bins(doubles([1, 7, 30]))).view(torch.int16)
    assert lanes.count(fields).tolist() == [20, 20, 0]


@pytest.mark.parametrize(
    ("count", "ranges", "widths", "words"),
    [(10, 4, [10], 1), (15, 5, [15], 2), (16, 1, [15, 1], 1), (31, 3, [15, 15, 1], 3)],
)
def test_fields_fill_whole_words(count, ranges, widths, words):
    lanes = Lanes(thresholds(count), RANGES["overlapping"][:ranges])
    assert (lanes.widths, lanes.fields) == (widths, 4 * words)
    assert lanes.reached_by(doubles([])).shape == (0, words)


@pytest.mark.parametrize(("first", "stop"), [(0, FIELD_BITS), (3, 7), (14, 15)])
def test_unpack(first, stop):
    values = random.Random(0).sample(range(1 << FIELD_BITS), 30)
    expected = [[value >> bit & 1 for value in values] for bit in range(first, stop)]
    assert unpack(torch.tensor(values, dtype=torch.int16), first, stop).tolist() == expected
