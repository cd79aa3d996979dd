"""The metric as an object: what it keeps, what it refuses, and the modes that it runs in."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.wrappers import Running

from tests.support.samples import (
    HIT,
    MISS,
    A,
    B,
    assert_same,
    found,
    numbers,
    random_set,
    score,
    sides,
    truth,
    with_ids,
)
from torchdetmetrics import DetectionMetrics, MeanAveragePrecision

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
KINDS = ["bbox", "segm"]


def filled(preds, targets, **options):
    metric = DetectionMetrics(**options)
    metric.update(preds, targets)
    return metric


@pytest.mark.parametrize("iou_type", KINDS)
@pytest.mark.parametrize("batch", [1, 8])
def test_the_caller_may_overwrite_its_tensors(iou_type, batch):
    preds, targets, options = random_set(0, iou_type, images=batch)
    targets = with_ids(targets, list(torch.arange(batch)))
    expected, metric = score(preds, targets, **options), filled(preds, targets, **options)
    for sample in (*preds, *targets):
        for tensor in sample.values():
            tensor.zero_()
    assert_same(numbers(metric.compute()), expected, 0)


def test_no_autograd_graph_is_kept():
    weight = torch.ones((), requires_grad=True)
    metric = filled([{key: value * weight for key, value in HIT[0].items()}], [HIT[1]])
    assert not any(column.requires_grad for column in metric._accumulator.batches[0].preds.columns.values())
    assert not any(value.requires_grad for value in metric.compute().values())


@pytest.mark.parametrize("iou_type", KINDS)
@pytest.mark.parametrize("interrupt", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.clone()])
def test_as_if_uninterrupted(iou_type, interrupt):
    preds, targets, options = random_set(1, iou_type)
    metric = filled(preds[:3], targets[:3], **options)
    first = numbers(metric.compute())
    twin = interrupt(metric)
    twin.update(preds[3:], targets[3:])
    assert_same(numbers(twin.compute()), score(preds, targets, **options), 0)
    assert_same(numbers(metric.compute()), first, 0)
    metric.reset()
    metric.update(preds[3:], targets[3:])
    assert_same(numbers(metric.compute()), score(preds[3:], targets[3:], **options), 0)


def test_results_may_be_changed_in_place():
    evaluation = filled(*sides([HIT, MISS]), per_class=True).evaluate()
    expected = numbers(evaluation.summary())
    for value in evaluation.summary().values():
        value.mul_(100)
    assert_same(numbers(evaluation.summary()), expected, 0)


@pytest.mark.parametrize("iou_type", KINDS)
def test_forward_scores_the_batch_and_merge_state_appends(iou_type):
    preds, targets, options = random_set(2, iou_type)
    first, second = DetectionMetrics(**options), filled(preds[5:], targets[5:], **options)
    for part in (slice(0, 2), slice(2, 5)):
        assert_same(numbers(first(preds[part], targets[part])), score(preds[part], targets[part], **options), 0)
    first.merge_state(second)
    first.merge_state(DetectionMetrics(**options))
    assert_same(numbers(first.compute()), score(preds, targets, **options), 0)
    assert_same(numbers(second.compute()), score(preds[5:], targets[5:], **options), 0)
    with pytest.raises(ValueError, match="different options"):
        first.merge_state(DetectionMetrics(iou_thresholds=[0.3], **options))


def test_a_collection_keeps_its_metrics_apart():
    collection = MetricCollection({f"at{t}": DetectionMetrics(iou_thresholds=[t / 100]) for t in (50, 75)})
    collection.update(*sides([HIT]))
    collection.update([found(([0, 0, 6, 10], 0.8))], [truth(A)])
    result = collection.compute()
    assert (result["at50_map"], result["at75_map"]) == pytest.approx((1, 51 / 101))


def test_an_evaluation_pickles():
    preds, targets, options = random_set(3, "bbox")
    evaluation = filled(preds, with_ids(targets, "abcdefgh"), diagnostics=True, **options).evaluate()
    twin = pickle.loads(pickle.dumps(evaluation))
    assert (str(twin), str(twin.errors()), twin.image_ids) == (
        str(evaluation),
        str(evaluation.errors()),
        list("abcdefgh"),
    )


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("iou_type", KINDS)
def test_inference_mode_on_either_side(iou_type):
    preds, targets, options = random_set(5, iou_type)
    expected = score(preds, targets, **options)
    with torch.inference_mode():
        metric = filled(preds, targets, diagnostics=True, **options)
        assert_same(numbers(metric.compute()), expected, 0)
        evaluation = metric.evaluate()
    assert_same(numbers(metric.compute()), expected, 0)
    assert evaluation.confusion_matrix().trace() == evaluation.best().true_positives == expected["true_positives"]
    assert evaluation.errors().ap == pytest.approx(expected["map_50"])
    assert evaluation.interval(resamples=5) == metric.evaluate().interval(resamples=5)


@pytest.mark.parametrize("iou_type", KINDS)
def test_deterministic_algorithms(iou_type, chunking, request):
    """This mode also fills fresh tensors with rubbish, so it shows any read of one."""
    preds, targets, options = random_set(5, iou_type)
    expected = score(preds, targets, **options)
    request.getfixturevalue("deterministic")
    assert_same(score(preds, targets, **options), expected, 0)


@pytest.mark.parametrize("iou_type", KINDS)
def test_another_default_dtype(iou_type):
    preds, targets, options = random_set(5, iou_type)
    expected = score(preds, targets, **options)
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert_same(score(preds, targets, **options), expected, 0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_compiled_step_is_compiled_once():
    metric, graphs = DetectionMetrics(), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    @torch.compile(backend=backend)
    def step(boxes, target):
        metric.update([{"boxes": boxes + 1, "scores": boxes[:, 2] / 10, "labels": boxes[:, 0] * 0}], [target])

    step(torch.tensor([A]) - 1.0, truth(A))
    compiled = len(graphs)
    for target in (truth(A), truth(B), truth(A)):
        step(torch.tensor([A]) - 1.0, target)
    assert len(graphs) == compiled
    assert numbers(metric.compute())["true_positives"] == 3


P, T = HIT
MASK = {"masks": torch.ones(1, 8, 8), "labels": [0]}


@pytest.mark.parametrize(
    ("preds", "targets", "words"),
    [
        ([P, P], [T], ["2 and 1", "empty dict"]),
        (P, T, ["padded", "wrap"]),
        (torch.zeros(2, 6), [T], ["preds", "Tensor"]),
        ([P, torch.zeros(2, 6)], [T, T], ["preds[1]", "Tensor", "dict"]),
        ([P, {"boxes": P["boxes"], "scores": P["scores"]}], [T, T], ["preds[1]", "'labels'", "class_agnostic"]),
        ([P, P], [T, {"bboxes": T["boxes"], "labels": T["labels"]}], ["targets[1]", "'boxes'", "bboxes"]),
        ([P, {"boxes": P["boxes"], "labels": P["labels"]}], [T, T], ["preds[1]", "'scores'"]),
        ([P, P | {"boxes": torch.zeros(1, 5)}], [T, T], ["preds[1]['boxes']", "[1, 4]", "[1, 5]", "box_format"]),
        ([P, P | {"scores": torch.zeros(2)}], [T, T], ["preds[1]['scores']", "[1]", "[2]"]),
        ([P, P], [T, T | {"labels": ["cat"]}], ["targets[1]['labels']", "strings", "class_names"]),
        ([P, P], [T, T | {"iscrowd": [0, 0]}], ["targets[1]['iscrowd']", "[2]"]),
        ([P], [T | {"image_id": [1, 2]}], ["targets[0]['image_id']", "[1, 2]"]),
        ([P], [T | {"boxes": [[0, 0, 1], [1]]}], ["targets[0]['boxes']", "list"]),
    ],
)
@pytest.mark.parametrize("call", ["update", "forward"])
def test_bad_input_is_named_and_loses_nothing(preds, targets, words, call):
    metric = filled(*sides([HIT, MISS]))
    before = numbers(metric.compute())
    with pytest.raises((ValueError, TypeError)) as error:
        getattr(metric, call)(preds, targets)
    assert not [word for word in words if word not in str(error.value)]
    assert_same(numbers(metric.compute()), before, 0)


@pytest.mark.parametrize(
    ("masks", "words"),
    [
        (torch.ones(1, 4, 4), ["preds[1]['masks']", "4x4", "8x8"]),
        (torch.ones(8, 8), ["preds[1]['masks']", "[8, 8]", "map of ids"]),
        (torch.ones(2, 8, 8), ["preds[1]['masks']", "1 masks, found 2"]),
        ([{"size": [8, 8], "counts": "0o"}], ["preds[1]['masks']", "damaged"]),
        ([{"size": [8, 8], "counts": [1, 2]}], ["preds[1]['masks']", "add up"]),
    ],
)
def test_bad_masks_are_named_and_lose_nothing(masks, words):
    metric = filled([MASK], [MASK], iou_type="segm")
    with pytest.raises(ValueError) as error:
        metric.update([MASK, MASK | {"masks": masks}], [MASK, MASK])
    assert not [word for word in words if word not in str(error.value)]
    assert metric.compute()["true_positives"] == 1


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (truth([0, 0, torch.nan, 5]), ["'boxes'", "nan"]),
        (truth([0, 0, torch.inf, 5]), ["'boxes'", "inf"]),
        (truth([9, 9, 5, 5]), ["'boxes'", "9, 9, 5, 5", "box_format"]),
        (truth(A, labels=[-2]), ["'labels'", "-2"]),
        (T | {"labels": [0.5]}, ["'labels'", "0.5"]),
        (truth(A, area=[-4]), ["'area'", "-4"]),
    ],
)
def test_bad_values_name_their_image_in_compute(target, words, chunking):
    images = [HIT] * 30 + [(P, target), HIT]
    metric = filled(sides(images)[0], with_ids(sides(images)[1], range(100, 132)))
    with pytest.raises(ValueError) as error:
        metric.compute()
    assert not [word for word in [*words, "image_id 130", "image 30 "] if word not in str(error.value)]


def test_an_infinite_area_comes_from_the_geometry():
    assert score([P], [truth(A, area=torch.tensor([7e4]).half())])["map_small"] == 1


@pytest.mark.optional
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no torch.jit.script")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("kind", [DetectionMetrics, MeanAveragePrecision])
def test_a_module_that_holds_a_metric_can_be_scripted(kind):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.metric = kind()

        def forward(self, x):
            return x + 1

    model = Model()
    model.metric.update(*sides([HIT]))
    assert torch.jit.script(model)(torch.zeros(1)) == 1
    torch.jit.script(model.metric)
    assert model.metric.compute()["map"] == 1


def test_a_wrapper_that_needs_registered_state_refuses_the_metric():
    with pytest.raises(ValueError, match="full_state_update"):
        Running(DetectionMetrics(), 2)


def test_plot_shows_the_rates():
    metric = DetectionMetrics()
    results = [metric(*sides([image])) for image in (HIT, MISS)]
    for value in (None, results[0], results):
        labels = {line.get_label() for line in metric.plot(value)[1].lines}
        assert {"map", "f1"} <= labels and not {"true_positives", "score_threshold"} & labels


ODD = {
    "sparse": torch.Tensor.to_sparse,
    "float8": lambda x: x.to(torch.float8_e5m2),
    "uint32": lambda x: x.to(torch.uint32),
    "bool": torch.Tensor.bool,
    "complex": torch.Tensor.cfloat,
    "meta": lambda x: x.to("meta"),
    "nested": lambda x: torch.nested.nested_tensor([x], layout=torch.jagged),
    "mkldnn": lambda x: x.float().to_mkldnn(),
    "parameter": lambda x: torch.nn.Parameter(x.float()),
    "big-endian": lambda x: x.numpy().astype(">f4"),
    "long double": lambda x: x.numpy().astype(np.longdouble),
    "objects": lambda x: x.numpy().astype(object),
    "text": lambda x: "0 0 9 9",
}


@pytest.mark.filterwarnings("ignore::torchdetmetrics.DetectionWarning")
@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("key", ["boxes", "labels", "scores", "masks", "area", "iscrowd", "image_id", "image_size"])
def test_update_takes_nothing_that_compute_cannot_use(key, odd):
    whole = P | {"boxes": torch.tensor([[0.0, 0, 1, 1]]), "masks": torch.ones(1, 8, 8), "area": torch.ones(1)}
    whole |= {"iscrowd": torch.zeros(1), "image_id": torch.tensor([1]), "image_size": torch.tensor([8, 8])}
    metric = filled([whole], [whole], iou_type=("bbox", "segm"), box_format="rel_xyxy")
    for side in ([whole | {key: ODD[odd](whole[key])}], [whole | {key: ODD[odd](whole[key])}, whole]):
        for arguments in ((side, [whole] * len(side)), ([whole] * len(side), side)):
            try:
                metric.update(*arguments)
            except (TypeError, ValueError) as error:
                assert f"'{key}'" in str(error)
    assert metric.compute()["bbox_true_positives"] >= 1
