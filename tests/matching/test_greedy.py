"""The matcher against the sequential loop that it replaces, run lane by lane."""

import random
from dataclasses import dataclass, replace
from itertools import pairwise
from unittest import mock

import pytest
import torch

from torchdetmetrics.matching.greedy import Matcher
from torchdetmetrics.ops.devices import BUDGETS

LANES = (0, 1, 14, 16, 31, 32, 62)  # bits in all four fields of a word


@dataclass
class Scene:
    counted: list[int]  # the lanes of each object
    reusable: list[bool]
    image: list[int]  # of each detection
    edges: list[tuple[int, int, int]]  # (detection, object, live lanes), in greedy order


def random_scene(seed, images=4, detections=9, objects=6, density=0.5, ignored=0.0, reusable=0.0):
    rng, scene = random.Random(seed), Scene([], [], [], [])

    def lanes(share):
        return sum(1 << lane for lane in LANES if rng.random() < share)

    for image in range(images):
        rows = range(len(scene.counted), len(scene.counted) + rng.randint(objects // 2, objects))
        scene.counted += [lanes(1 - ignored) for _ in rows]
        scene.reusable += [rng.random() < reusable for _ in rows]
        for _ in range(rng.randint(detections // 2, detections)):
            preferred = [row for row in rng.sample(rows, len(rows)) if rng.random() < density]
            scene.edges += [(len(scene.image), row, lanes(0.7)) for row in preferred]
            scene.image.append(image)
    return scene


def sequential(scene):
    matched_in = [0] * len(scene.edges)
    for bit in (1 << lane for lane in LANES):
        used = set()
        for detection in range(len(scene.image)):
            free = [
                (edge, object)
                for edge, (owner, object, live) in enumerate(scene.edges)
                if owner == detection and live & bit and object not in used
            ]
            if choices := [(edge, object) for edge, object in free if scene.counted[object] & bit] or free:
                edge, object = choices[0]
                matched_in[edge] |= bit
                if not scene.reusable[object]:
                    used.add(object)
    return matched_in


def matched(scene, detections_per_call=None):
    matcher = Matcher(torch.tensor(scene.counted), torch.tensor(scene.reusable), image=torch.tensor(scene.image))
    detections, result = len(scene.image), []
    for first, stop in pairwise([*range(0, detections, detections_per_call or detections), detections]):
        edges = torch.tensor([edge for edge in scene.edges if first <= edge[0] < stop], dtype=torch.int64)
        result += matcher.match(*edges.view(-1, 3).T.contiguous()).tolist()
    return result


def test_a_detection_whose_object_is_taken_tries_the_next():
    scene = Scene([1, 1], [False, False], [0, 0, 0], [(0, 0, 1), (1, 0, 1), (1, 1, 1), (2, 1, 1)])
    assert matched(scene) == sequential(scene) == [1, 0, 1, 0]


def test_lanes_do_not_affect_each_other():
    scene = Scene([0b11], [False], [0, 0], [(0, 0, 0b01), (1, 0, 0b11)])
    assert matched(scene) == sequential(scene) == [0b01, 0b10]


def test_an_ignored_object_is_a_last_resort_and_is_used_up():
    edges = [(detection, object, 1) for detection in range(3) for object in range(2)]
    scene = Scene([0, 1], [False, False], [0, 0, 0], edges)
    assert matched(scene) == sequential(scene) == [0, 1, 1, 0, 0, 0]


def test_a_reusable_object_takes_any_number_of_detections():
    scene = Scene([0], [True], [0, 0, 0], [(0, 0, 1), (1, 0, 1), (2, 0, 1)])
    assert matched(scene) == matched(scene, 1) == sequential(scene) == [1, 1, 1]


def test_no_edges():
    assert matched(Scene([1], [False], [0], [])) == []


@pytest.mark.parametrize(("ignored", "reusable"), [(0, 0), (0.4, 0), (0, 0.3), (0.4, 0.3)])
@pytest.mark.parametrize("seed", range(4))
def test_random_scenes(seed, ignored, reusable, chunking):
    scene = random_scene(seed, ignored=ignored, reusable=reusable)
    assert matched(scene) == sequential(scene)


@pytest.mark.parametrize("detections_per_call", [1, 4, 11])
@pytest.mark.parametrize("seed", range(3))
def test_edges_in_several_calls(seed, detections_per_call):
    scene = random_scene(seed, ignored=0.3, reusable=0.2)
    assert matched(scene, detections_per_call) == sequential(scene)


@pytest.mark.parametrize("seed", range(3))
def test_a_pile(seed, chunking, request):
    scene = random_scene(seed, images=3, detections=36, objects=24, density=1, ignored=0.2, reusable=0.05)
    original = Matcher._match_by_rank
    with mock.patch.object(Matcher, "_match_by_rank", autospec=True, side_effect=original) as by_rank:
        assert matched(scene) == matched(scene, 25) == sequential(scene)
    assert by_rank.called == (request.node.callspec.params["chunking"] == "chunked")


@pytest.mark.parametrize("length", [2, 3, 4, 5, 6, 9, 10, 17, 18])
def test_the_ends_of_a_run_see_each_other(length):
    """Scans double their reach, so they would fail first at lengths just above a power of two."""
    live = [1, *[2] * (length - 2), 1]
    one_object = Scene([3], [False], [0] * length, [(row, 0, lanes) for row, lanes in enumerate(live)])
    one_detection = Scene([3] * length, [False] * length, [0], [(0, row, lanes) for row, lanes in enumerate(live)])
    assert matched(one_object) == sequential(one_object)
    assert matched(one_detection) == sequential(one_detection)


def test_a_chain_that_stalls_after_its_first_round(chunking):
    """Each detection prefers the object of the one before it, so a round settles only one."""
    edges = [(row, object, 1) for row in range(20) for object in (row - 1, row) if object >= 0]
    scene = Scene([1] * 20, [False] * 20, [0] * 20, edges)
    assert matched(scene) == [int(detection == object) for detection, object, _ in edges]


def test_a_long_chain_is_matched_by_rank(chunking, request):
    """Each detection is refused only once the one before it has been, so the rounds give up."""
    edges = [(row, object, 1) for row in range(40) for object in (row - 1, row) if object >= 0]
    scene = Scene([1] * 40, [False] * 40, [0] * 40, edges)
    with mock.patch.object(Matcher, "_match_by_rank", autospec=True, side_effect=Matcher._match_by_rank) as by_rank:
        assert matched(scene) == sequential(scene)
    assert by_rank.called == (request.node.callspec.params["chunking"] == "chunked")


@pytest.mark.parametrize("window", [20, 60, 200])
def test_a_pile_of_like_edges(window, monkeypatch):
    monkeypatch.setitem(BUDGETS, "cpu", replace(BUDGETS["cpu"], window=window))
    edges = [(row, object, 3 if object < 12 else 1) for row in range(30) for object in range(20)]
    scene = Scene([3] * 5 + [1] * 5 + [3] * 10, [object == 17 for object in range(20)], [0] * 30, edges)
    assert matched(scene) == sequential(scene)
