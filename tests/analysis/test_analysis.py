"""Operating points, curves, slices, confusion, errors and intervals, against brute force."""

import math
import pickle

import numpy as np
import pytest
import torch

from tests.support.references import annotations, counts_at, verdicts
from tests.support.samples import A, B, C, assert_same, found, numbers, random_boxes, random_set, score, truth, with_ids
from torchdetmetrics import DetectionMetrics, box_iou, compare, evaluate
from torchdetmetrics.analysis.bootstrap import Resampling, resample
from torchdetmetrics.files import read
from torchdetmetrics.protocols import COCO

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")


@pytest.fixture(params=[("bbox", 0), ("bbox", 1), ("bbox", 2), ("segm", 3), ("segm", 4)], ids=str)
def case(request):
    iou_type, seed = request.param
    preds, targets, options = random_set(seed, iou_type, ties=seed % 2 == 0, decimal=seed == 2)
    return evaluate(preds, targets, diagnostics=True, **options), preds, targets, options


def counts(point):
    return point.true_positives, point.false_positives, point.false_negatives


@pytest.mark.parametrize("iou", [0.5, 0.75])
def test_operating_points_and_curves(case, iou):
    evaluation, preds, targets, options = case
    judged = verdicts(preds, targets, options["iou_type"], iou)
    grid = [0, 0.125, 0.375, 0.5, 0.875, 1]
    curves = evaluation.score_curves(grid, iou)
    assert curves.score.tolist() == grid
    for index, threshold in enumerate(grid):
        point = evaluation.at(threshold, iou)
        assert counts(point) == counts_at(*judged, threshold)
        assert (curves.true_positives[index], curves.f1[index]) == (point.true_positives, point.f1)
        for label, own in point.per_class.items():
            assert counts(own) == counts_at(*judged, threshold, label)
            assert curves.per_class[label].false_positives[index] == own.false_positives
    for label in (None, 0, 2):
        curve = evaluation.pr_curve(label, iou)
        assert curve.score.tolist() == sorted({row[2] for row in judged[0] if label in (None, row[1])}, reverse=True)
        for row in curve.table().to_dicts():
            hits, false, misses = counts_at(*judged, row["score"], label)
            assert (row["precision"], row["recall"]) == (hits / (hits + false), hits / (hits + misses))


@pytest.mark.parametrize("label", [None, 0, 1])
@pytest.mark.parametrize(
    "goal",
    [{"beta": 2}, {"beta": 0.5}, {"min_recall": 0.4}, {"min_recall": 0.99}, {"min_precision": 0.3},
     {"min_precision": 1}, {"max_false_positives_per_image": 0.5},
     {"min_recall": 0.2, "max_false_positives_per_image": 3}],
)  # fmt: skip
def test_best(case, goal, label):
    evaluation, preds, targets, options = case
    judged, beta, feasible = verdicts(preds, targets, options["iou_type"]), goal.get("beta", 1), {}
    for threshold in sorted({row[2] for row in judged[0] if row[3] and label in (None, row[1])}, reverse=True):
        hits, false, misses = counts_at(*judged, threshold, label)
        if (
            hits / (hits + misses) >= goal.get("min_recall", 0)
            and hits / (hits + false) >= goal.get("min_precision", 0)
            and false / len(targets) <= goal.get("max_false_positives_per_image", np.inf)
        ):
            feasible[threshold] = (1 + beta**2) * hits / ((1 + beta**2) * hits + beta**2 * misses + false)
    if not feasible and any(name.startswith("min") for name in goal):
        with pytest.raises(ValueError, match=r"No score threshold gives .* can be"):
            evaluation.best(**goal, per_class=label is not None)
        return
    expected = max(feasible, key=feasible.get, default=np.inf)
    if label is None:
        assert evaluation.best(**goal).score_threshold == expected
    else:
        point = evaluation.subset(classes=[label]).best(**goal, per_class=True)
        assert point.score_threshold == {label: expected}


def test_a_threshold_for_each_class(case):
    evaluation = case[0]
    point = evaluation.best(beta=2, per_class=True)
    assert point.score_threshold == {n: evaluation.subset(classes=n).best(beta=2).score_threshold for n in range(3)}
    assert counts(evaluation.at(point.score_threshold)) == counts(point)
    assert point.true_positives == sum(own.true_positives for own in point.per_class.values())


def test_an_unreachable_goal_says_what_is_reachable():
    evaluation = evaluate([found((A, 0.9), (C, 0.6)), found((B, 0.95))], [truth(A, B), truth()])
    assert evaluation.at(0).false_positives_per_image == 1
    with pytest.raises(ValueError, match=r"min_recall can be 0.5 \(score 0.9\)"):
        evaluation.best(min_recall=0.95)


def test_per_image_and_calibration(case):
    evaluation, preds, targets, options = case
    detections, objects = verdicts(preds, targets, options["iou_type"])
    rows = evaluation.per_image(0.25).to_dicts()
    for image, row in enumerate(rows):
        own = ([each for each in side if each[0] == image] for side in (detections, objects))
        assert (row["true_positives"], row["false_positives"], row["false_negatives"]) == counts_at(*own, 0.25)
    worst = sorted(rows, key=lambda row: -row["false_positives"] - row["false_negatives"])
    assert evaluation.worst_images(3, 0.25).to_dicts() == worst[:3]

    scores, hits = np.array([row[2:] for row in detections]).T
    bins = np.minimum(scores * 4 // 1, 3)
    error = sum(abs(scores[bins == n].sum() - hits[bins == n].sum()) for n in range(4)) / len(scores)
    calibration = evaluation.calibration(4)
    assert calibration.detections.tolist() == [(bins == n).sum() for n in range(4)]
    assert calibration.ece == pytest.approx(error, abs=1e-12)


def test_subsets_equal_a_new_evaluation(case):
    _, preds, targets, options = case
    evaluation = evaluate(preds, with_ids(targets, "abcdefgh"), diagnostics=True, **options)
    sides = [[{k: v[s["labels"] != 1] for k, v in s.items()} for s in side[1::2]] for side in (preds, targets)]
    expected, part = evaluate(*sides, diagnostics=True, **options), evaluation.subset(list("hbdf"), [0, 2])
    assert_same(numbers(part.summary()), numbers(expected.summary()), 0)
    assert (part.image_ids, str(part.errors())) == (list("bdfh"), str(expected.errors()))
    with pytest.raises(ValueError, match="'z'"):
        evaluation.subset(["z"])


@pytest.mark.parametrize("threshold", [0, 0.5, 2])
def test_the_confusion_matrix_agrees_with_the_counts(case, threshold):
    matrix, point = case[0].confusion_matrix(threshold), case[0].at(threshold)
    assert matrix.min() >= 0 and matrix[-1, -1] == 0
    for number, own in enumerate(point.per_class.values()):
        hits = matrix[number, number]
        assert (hits, matrix[:, number].sum() - hits, matrix[number].sum() - hits) == counts(own)


@pytest.mark.parametrize("seed", range(5))
def test_the_confusion_matrix_by_brute_force(seed, chunking):
    preds, targets = random_boxes(seed, crowds=False)
    expected = torch.zeros(4, 4, dtype=torch.int64)
    for pred, target in zip(preds, targets):
        iou, free = box_iou(pred["boxes"], target["boxes"], "xywh"), list(range(len(target["labels"])))
        waiting = [row for row in pred["scores"].argsort(descending=True, stable=True) if pred["scores"][row] >= 0.25]
        for same in (True, False):
            for row in list(waiting):
                near = [n for n in free if iou[row, n] >= 0.5 and (target["labels"][n] == pred["labels"][row]) == same]
                if near:
                    chosen = max(near, key=lambda n: (iou[row, n], n))
                    expected[target["labels"][chosen], pred["labels"][row]] += 1
                    free.remove(chosen)
                    waiting.remove(row)
        for row in waiting:
            expected[3, pred["labels"][row]] += 1
        for number in free:
            expected[target["labels"][number], 3] += 1
    ours = evaluate(preds, targets, box_format="xywh", diagnostics=True).confusion_matrix(0.25)
    assert ours.tolist() == expected.tolist()


def test_same_class_matches_come_first():
    sides = [found((A, 0.9), ([0, 0, 8, 10], 0.8), labels=[1, 0])], [truth(A)]
    assert evaluate(*sides, diagnostics=True).confusion_matrix(0).tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0]]
    with pytest.raises(ValueError, match="diagnostics=True"):
        evaluate(*sides).confusion_matrix()


@pytest.mark.parametrize(("iou_type", "seed"), [("bbox", 0), ("bbox", 1), ("bbox", 2), ("bbox", 3), ("segm", 4)])
def test_errors_equal_tidecv(iou_type, seed, chunking, without_opencv):
    import tidecv

    preds, targets, options = random_set(seed, iou_type, images=25, ties=False, crowds=False, most=5)
    labelled, detected = tidecv.Data("truth"), tidecv.Data("model")
    for each in annotations(targets, iou_type):
        labelled.add_ground_truth(each["image_id"], each["category_id"], each["bbox"], each.get("segmentation"))
    for each in annotations(preds, iou_type):
        if len(targets[each["image_id"]]["labels"]):  # tidecv passes over images without objects
            shapes = each["bbox"], each.get("segmentation")
            detected.add_detection(each["image_id"], each["category_id"], each["score"], *shapes)
    run = tidecv.TIDE().evaluate(labelled, detected, mode=tidecv.TIDE.BOX if iou_type == "bbox" else tidecv.TIDE.MASK)

    images = [image for image, target in enumerate(targets) if len(target["labels"])]
    protocol = COCO.replace(recall_grid=np.arange(101) / 100)
    ours = evaluate(preds, targets, diagnostics=True, protocol=protocol, **options).subset(images).errors()
    assert list(ours.counts.values()) == list(run.count_errors().values())
    assert list(ours.ap_lost.values()) == pytest.approx([x / 100 for x in run.fix_main_errors().values()], abs=1e-12)


def test_resamples_equal_scoring_the_resampled_images(chunking):
    """Scores are distinct, so that only the copies of one detection tie."""
    for iou_type in ("bbox", "segm"):
        preds, targets, options = random_set(7, iou_type, ties=False)
        options |= {"score_threshold": 0.4, "per_class": True}
        evaluation, resampling = evaluate(preds, targets, **options), Resampling(resamples=6, seed=3)
        keys = [key for key in evaluation.summary() if key != "score_threshold"]
        samples = resample(evaluation._results, keys, resampling)
        for index, weights in enumerate(next(resampling.weights(len(preds), 6)).T):
            drawn = np.repeat(np.arange(len(preds)), weights)
            expected = score([preds[i] for i in drawn], [targets[i] for i in drawn], **options)
            assert_same({key: samples[key][index] for key in keys}, {k: expected[k] for k in keys if k in expected})
        for key in ("map", "mar_1", "f1", "map/1", "map_medium"):
            expected = np.nanquantile(samples[key], [0.1, 0.9])
            assert evaluation.interval(key, 0.8, 6, 3) == pytest.approx(expected, abs=1e-12)


def test_compare_pairs_its_resamples():
    preds, targets, options = random_set(0, "bbox", images=20)
    evaluation = evaluate(preds, targets, **options)
    result = compare({"high": evaluation.at(0.5), "same": evaluation.at(0.5), "low": evaluation.at(0.1)}, resamples=50)
    assert result.differences["same"]["f1"] == (0, 0, 0)
    high, low = (resample(evaluation._results, ["recall"], Resampling(resamples=50), t)["recall"] for t in (0.5, 0.1))
    assert result.differences["low"]["recall"][1:] == pytest.approx(np.quantile(low - high, [0.025, 0.975]))
    assert result.table()["hits"] == [evaluation.at(t).true_positives for t in (0.5, 0.5, 0.1)]
    with pytest.raises(ValueError, match="differ in their images"):
        compare({"all": evaluation, "some": evaluation.subset(range(5))})


def test_compare_two_real_models(data):
    files = read(*(data / f"coco_yolact/{name}.json" for name in ("gt", "results_base", "results_im700")))
    result = compare({name: evaluate(p, files.targets) for name, p in zip("ab", files.predictions)}, resamples=200)
    value, low, high = result.differences["b"]["map"]
    assert value == pytest.approx(0.4212829109943854 - 0.40009248466557934, abs=1e-12)
    assert low < value < high and high - low < result.estimates["a"]["map"].high - result.estimates["a"]["map"].low


@pytest.mark.parametrize("sides", [([], []), ([found()], [truth(A)]), ([found((A, 0.9))], [truth()])])
def test_every_analysis_takes_empty_sides(sides):
    evaluation = evaluate(*sides, diagnostics=True)
    kept, objects = len(sides[0]) and len(sides[0][0]["labels"]), len(sides[1]) and len(sides[1][0]["labels"])
    assert counts(evaluation.best()) == counts(evaluation.at(0)) == (0, kept, objects)
    assert evaluation.confusion_matrix().sum() == sum(evaluation.errors().counts.values()) == kept + objects
    assert len(evaluation.pr_curve().score) == evaluation.calibration().detections.sum() == kept
    assert evaluation.best(per_class=True).true_positives == evaluation.score_curves().true_positives.sum() == 0
    assert np.array_equal(evaluation.interval(resamples=3), [0 if objects else np.nan] * 2, equal_nan=True)


@pytest.mark.parametrize("goal", [{}, {"beta": 2}, {"min_recall": 1}, {"max_false_positives_per_image": 1}])
def test_a_class_without_objects_gets_the_pooled_threshold(goal):
    preds = [found((A, 0.9), (B, 0.4), (C, 0.3), labels=[0, 1, 2])]
    evaluation = evaluate(preds, [truth(A, B, labels=[0, 1])], class_names=["boat", "buoy", "gull", "seal"])
    expected = {"boat": 0.9, "buoy": 0.4, "gull": 0.4, "seal": 0.4}
    assert evaluation.best(**goal, per_class=True).score_threshold == pytest.approx(expected)


def test_a_goal_that_only_single_classes_can_meet():
    preds = [found((A, 0.9), (C, 0.8), (B, 0.4), labels=[0, 0, 1])]
    evaluation = evaluate(preds, [truth(A, B, labels=[0, 1])], class_names=["boat", "buoy", "gull"])
    point = evaluation.best(min_recall=1, min_precision=1, per_class=True)
    assert point.f1 == 1 and point.score_threshold["gull"] == evaluation.best().score_threshold


def test_thresholds_for_class_ids_that_do_not_occur_are_passed_over():
    assert evaluate([found((A, 0.9))], [truth(A)]).at({0: 0.5, 7: 0.1}).true_positives == 1


@pytest.mark.parametrize("batch", [1, 3, 7])
@pytest.mark.parametrize("threshold", [0.3, 0.7, 0.9])
def test_a_threshold_does_not_depend_on_the_dtypes_of_other_images(threshold, batch, chunking):
    scores = [torch.tensor([threshold], dtype=dtype) for dtype in (torch.float32, torch.bfloat16, torch.float16)]
    scores += [[threshold], np.float32([threshold]), torch.tensor([1]), [threshold - 1e-9]] * 8
    preds, metric = [truth(A) | {"scores": each} for each in scores], DetectionMetrics(score_threshold=threshold)
    for first in range(0, len(preds), batch):
        metric.update(preds[first : first + batch], [truth(A)] * len(preds[first : first + batch]))
    for evaluation in (metric.evaluate(), pickle.loads(pickle.dumps(metric.evaluate()))):
        assert evaluation.per_image()["true_positives"] == [1, 1, 1] + [1, 1, 1, 0] * 8
        assert evaluation.at({0: threshold}).true_positives == evaluation.score_curves([threshold]).true_positives == 27
        assert evaluation.calibration(10).detections[round(10 * threshold) - 1] == 8


@pytest.mark.parametrize(
    ("method", "argument"),
    [("at", "score"), ("at", "iou"), ("best", "beta"), ("best", "min_recall"), ("best", "per_class"),
     ("with_threshold", "score_threshold"), ("pr_curve", "label"), ("score_curves", "scores"), ("calibration", "bins"),
     ("calibration", "min_score"), ("per_image", "score"), ("worst_images", "count"), ("subset", "image_ids"),
     ("subset", "classes"), ("confusion_matrix", "score"), ("errors", "iou"), ("interval", "key"),
     ("interval", "confidence"), ("interval", "resamples"), ("interval", "seed"), ("value", "key"),
     ("plot_pr_curves", "classes"), ("plot_score_curves", "label"), ("plot_per_image", "count")],
)  # fmt: skip
@pytest.mark.parametrize("value", ["high", [[0.5]], object(), {"a": "b"}, math.nan, torch.ones(2, 2)], ids=type)
def test_a_wrong_argument_is_named(method, argument, value):
    evaluation = evaluate([found((A, 0.9))], [truth(A)], diagnostics=True)
    with pytest.raises((TypeError, ValueError), match=f"(?i)^({argument}.*: )?expected .*found"):
        getattr(evaluation, method)(**{argument: value})


def test_resamples_draw_images_with_replacement():
    """With half of 100 images found, recall is binomial: its 95% interval is 0.5 and 1.96 times 0.05 either way."""
    evaluation = evaluate([found((A, 0.9)), found()] * 50, [truth(A)] * 100)
    for key in ("recall", "map"):
        assert evaluation.interval(key, resamples=4000) == pytest.approx((0.402, 0.598), abs=0.012)


def test_confusions_list_the_true_class_first():
    preds, targets = [found((A, 0.9), (B, 0.9), (C, 0.9), labels=[1, 1, 0])], [truth(A, B, C, labels=[0, 0, 2])]
    table = evaluate(preds, targets, class_names=["boat", "buoy", "gull"], diagnostics=True).confusions(0.5)
    assert [tuple(row.values()) for row in table.to_dicts()] == [("boat", "buoy", 2), ("gull", "boat", 1)]
    assert table.columns == ["true class", "taken for", "count"]


def test_the_table_of_differences():
    evaluation = evaluate([found((A, 0.9), (B, 0.3), (C, 0.2))], [truth(A, B)])
    table = compare({"high": evaluation.at(0.5), "low": evaluation.at(0.1)}, "recall", resamples=5).difference_table()
    assert [list(row.values()) for row in table.to_dicts()] == [["low", 1, 1, -1, 0.5, 0.5, 0.5]]


def test_confusions_among_very_many_classes_need_no_matrix():
    preds, targets = [found((A, 0.9), (B, 0.8), labels=[199_999, 5])], [truth(A, B, labels=[7, 5])]
    evaluation = evaluate(preds, targets, diagnostics=True, class_names=[f"c{n}" for n in range(200_000)])
    assert evaluation.confusions(0).to_dicts() == [{"true class": "c7", "taken for": "c199999", "count": 1}]
    assert evaluation.plot_confusion_matrix(0).axes[0].images[0].get_array().shape == (4, 4)
