"""LUNA16, against its published numbers and a plain reading of its rules."""

import numpy as np
import pytest

from tests.support import plain_readings as plain
from tests.support.samples import assert_same, score


def scan(points, **columns):
    return {"points": np.reshape(points, (-1, 3)), "labels": np.zeros(len(points), int), **columns}


def test_the_published_sensitivities(data):
    marks = np.loadtxt(data / "luna16/dpn26bs32.csv", skiprows=1)
    sets = [
        np.loadtxt(data / f"luna16/newannotations{end}.csv", skiprows=1, delimiter=",") for end in ("", "_excluded")
    ]
    findings = np.vstack([np.insert(rows, 5, excluded, 1) for excluded, rows in enumerate(sets)])
    preds, targets = [], []
    for number in np.loadtxt(data / "luna16/newseriesuids.csv"):
        own, true = marks[marks[:, 0] == number], findings[findings[:, 0] == number]
        preds.append(scan(own[:, 1:4], scores=own[:, 4]))
        targets.append(scan(true[:, 1:4], diameter=true[:, 4], ignore=true[:, 5]))
    ours = score(preds, targets, 100, protocol="luna16", score_threshold=-1e9)
    published = [0.692, 0.769, 0.824, 0.865, 0.893, 0.917, 0.933]
    assert [round(value, 3) for key, value in ours.items() if key.startswith("froc_")] == published
    assert_same(ours, {"froc": 0.8419657913755723, "true_positives": 1136, "false_positives": 46078})
    assert ours["false_negatives"] == 1186 - 1136


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_nodules_equal_scores_and_marks_on_the_rim(seed, chunking):
    rng, preds, targets = np.random.default_rng(seed), [], []
    for marks in (0, 5, 20, 100, 101, 130, 3, 8):
        findings = rng.integers(8)
        preds.append(scan(rng.integers(0, 9, (marks, 3)), scores=rng.integers(40, size=marks) / 40))
        diameter, ignore = rng.choice([-1, 4, 6, 10], findings), rng.random(findings) < 0.3
        targets.append(scan(rng.integers(0, 9, (findings, 3)), diameter=diameter, ignore=ignore))
    assert_same(score(preds, targets, 3, protocol="luna16"), plain.luna16(preds, targets))


def test_marks_without_a_score_are_the_first_beyond_the_cap():
    marks = scan([[0, 0, 0]] + [[99, 0, 0]] * 120, scores=[0.9] + [np.nan] * 120)
    assert score([marks], [scan([[0, 0, 0]], diameter=[5])], protocol="luna16")["froc"] == 1


def test_a_diameter_must_be_a_number():
    with pytest.raises(ValueError, match=r"'diameter'.*Give -1"):
        score([scan([[0, 0, 0]], scores=[0.9])], [scan([[0, 0, 0]], diameter=[np.nan])], protocol="luna16")
